#include <functional>
#include <map>
#include <stdexcept>
#include <utility>

#include <ATen/Context.h>
#include <torch/nn/module.h>

#include "runtime/job/learning_rate.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/library/kept_optimizers.hpp"
#include "runtime/library/loop_group.hpp"
#include "runtime/library/settings.hpp"
#include "runtime/library/user_code.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/training/compute/loop_compute.hpp"
#include "runtime/training/sampling.hpp"
#include "runtime/training/trainers/make.hpp"
#include "runtime/worker/loop_turns.hpp"

namespace troupe::library {
namespace {

std::map<std::string, std::function<void(Loop&)>>& registered_loops() {
  static std::map<std::string, std::function<void(Loop&)>> loops;
  return loops;
}

const std::function<void(Loop&)>& function_of(const job::Job& job) {
  const auto& loops = registered_loops();
  if (loops.contains(job.model.kind)) return loops.at(job.model.kind);
  if (loops.empty()) {
    throw job.error_at("data.kind",
                       "this program has no loop; run the job with the one that registers it");
  }
  std::vector<std::string> names;
  names.reserve(loops.size());
  for (const auto& entry : loops) names.push_back(entry.first);
  throw job.error_at("model.kind", job::not_one_of(job.model.kind, names));
}

/// These would be ignored.
void refuse_keys(const job::Job& job) {
  const job::Train& train = job.train;
  const auto refuse_if = [&](bool is_set, const std::string& key) {
    if (is_set) throw job.error_at(key, "does not go with a loop of your own");
  };
  if (train.epochs) throw job.error_at("train.epochs", "a loop has none; give train.steps");
  refuse_if(train.uses_tables(), "train.trainer");
  refuse_if(train.steps_alone(), "train.average");
  refuse_if(train.precision != job::Precision::float32, "train.precision");
  refuse_if(train.loss != job::Train{}.loss, "train.loss");
  refuse_if(!train.losses.empty(), "train.losses");
  refuse_if(train.infer, "train.infer");
  refuse_if(!job.model.freeze.empty(), "model.freeze");
  refuse_if(!job.data.shuffle, "data.shuffle");
  refuse_if(job.optimizer.kind != job::Optimizer{}.kind, "optimizer.kind");
  refuse_if(job.optimizer.options.momentum != 0, "optimizer.momentum");
  refuse_if(job.optimizer.options.weight_decay != 0, "optimizer.weight_decay");
  refuse_if(!job.optimizer.groups.empty(), "optimizer.groups");
  refuse_if(job.cluster.stages > 1, "cluster.stages");
  refuse_if(job.cluster.shards > 1, "cluster.shards");
  refuse_if(job.cluster.recompute, "cluster.recompute");
  refuse_if(job.cluster.samplers > 0, "cluster.samplers");
  refuse_if(!job.report.fetch.empty(), "report.fetch");
  refuse_if(!job.report.check_nan.empty(), "report.check_nan");
  refuse_if(job.report.debug, "report.debug");
  refuse_if(!job.report.trace.empty(), "report.trace");
  refuse_if(!job.dump.fields.empty(), "dump.fields");
  refuse_if(!job.dump.parameters.empty(), "dump.parameters");
}

/// One call of a loop's function. Nothing but another call undoes all that its steps have done.
class OwnLoop final : public training::LoopCompute, private Loop {
 public:
  /// Runs the function's set-up.
  OwnLoop(const job::Job& job, at::Device device)
      : LoopCompute(job, device),
        settings_(settings_of(job)),
        workers_(device),
        turns_([this, function = function_of(job)] { function(*this); }) {
    constexpr std::int64_t endless = std::int64_t{1} << 53;  // a loop has one epoch
    train_samples_ = endless - endless % job.train.batch;
    kept_.state().save_rest = [this] { return optimizers_.save(); };
    kept_.state().load_rest = [this](const checkpoint::TensorMap& state) {
      optimizers_.load(state);
    };
    kept_.state().most_writers = 1;
    give_turn(Turn::set_up, all_ranks);
  }

  /// Scores one sample, to learn the names.
  std::vector<std::string> metrics() {
    pass_.slice.count = 1;
    std::vector<std::string> names;
    for (const Total& total : score()) names.push_back(total.name);
    return names;
  }

  bool suits(const init_train& order) const override { return order.origin == Origin::own; }
  bool holds_state() const override { return is_finished_ || !turns_.has_ended(); }

  void update(const worker::Update& update, training::Sync& sync) override {
    give_gradients(update, sync);
    buffers().commit();
    models::in_step(pass_.step, [this] { give_turn(Turn::update, all_ranks); });
  }

  /// Lets the function run to its end. The state outlives that, as a failure may yet call for it.
  void rest(const checkpoint_start& order) override {
    if (!order.ends_run || std::exchange(is_finished_, true)) return;
    kept_.copy_away();
    pass_.step = *job_.train.steps;
    try {
      give_turn(Turn::finish, all_ranks);
    } catch (const models::UserError& error) {
      throw worker::JobError(
          concat("worker ", groups().plan().rank, " failed after the last step: ", error.what()));
    }
  }

 private:
  using Turn = worker::LoopTurns::Turn;
  using Kind = training::KeptState::Kind;
  /// In place of a micro-batch, for the draws that all ranks must make alike.
  static constexpr std::int64_t all_ranks = -1;

  std::vector<training::LoopPass> passes_of(const worker::Batch& batch,
                                            const Instructions& instructions) override {
    if (job_.train.micro_batch) return LoopCompute::passes_of(batch, instructions);
    const WorkerPlan& plan = groups().plan();
    const plan::Span share = plan::share_of(job_.train.batch, plan.mesh.size(), plan.rank);
    return {{batch.step, plan.rank, {.count = share.size()}, share.begin}};
  }

  void run_pass() override {
    workers_.open(groups());
    // Workers may have different numbers of micro-batches, and so could not match their calls.
    if (job_.train.micro_batch) workers_.close();
    give_turn(Turn::compute, pass_.number);
    if (workers_.interruption()) std::rethrow_exception(workers_.interruption());
  }

  std::vector<Total> score() override {
    const c10::NoGradGuard no_gradients;
    at::manual_seed(seed_ = plan::layer_key(job_.seed, 0, pass_.number, 1));
    const auto count = static_cast<double>(pass_.slice.count);
    std::vector<Total> totals;
    models::run_user_code("the loop's evaluation", [&] {
      for (const auto& [name, mean] : score_(share())) {
        if (!job::is_plain_name(name))
          throw std::invalid_argument(quote(name) + job::not_a_plain_name);
        totals.push_back({name, mean * count, count});
      }
    });
    return totals;
  }

  void give_turn(Turn turn, std::int64_t micro_batch) {
    at::manual_seed(seed_ = plan::layer_key(job_.seed, pass_.step, micro_batch, 0));
    models::run_user_code("the loop", [&] { turns_.give(turn); });
    workers_.close();
    if (turns_.has_ended() && turn != Turn::finish)
      throw models::UserError("the loop returned before next_step() gave false");
  }

  void require_set_up(const std::string& call) const {
    if (turns_.turn() != Turn::set_up)
      throw std::logic_error(call + " must come before the first step");
  }

  bool end_pass(const at::Tensor& loss, std::int64_t count, bool runs_backward) {
    const std::string call = runs_backward ? "backward()" : "reduce_gradients()";
    if (!turns_.is_in_pass()) throw std::logic_error(call + " must follow next_step(), once");
    if (count < 0 || (count > 0 && (!loss.defined() || loss.numel() != 1))) {
      throw std::invalid_argument(call + " takes one mean loss, and a count of 0 or more");
    }
    workers_.attempt([&] { take_gradients(loss, count, runs_backward); });
    return turns_.end_pass();
  }

  // What the function calls.

  const Settings& settings() const override { return *settings_; }
  at::Device device() const override { return device_; }
  std::int64_t step() const override { return pass_.step; }
  Share share() const override { return {pass_.first, pass_.slice.count}; }
  std::uint64_t seed() const override { return seed_; }
  Group& workers() override { return workers_; }

  // The process may hear of its next rank while a step of the last is still running.
  Place place() const override {
    Place place = own_place();
    if (turns_.turn() == Turn::set_up || turns_.turn() == Turn::finish) return place;
    place.rank = place.global_rank = workers_.rank();
    place.counts[worker_role] = workers_.size();
    return place;
  }

  void keep(torch::nn::Module& module, const std::string& name) override {
    require_set_up("keep()");
    const std::string prefix = name.empty() ? "" : name + '.';
    for (const auto& one : module.named_parameters())
      kept_.add(prefix + one.key(), *one, Kind::parameter);
    for (const auto& one : module.named_buffers())
      kept_.add(prefix + one.key(), *one, Kind::buffer);
  }

  void keep(torch::optim::Optimizer& optimizer, const std::string& name) override {
    require_set_up("keep()");
    optimizers_.add(optimizer, name);
  }

  void keep(const at::Tensor& tensor, const std::string& name) override {
    require_set_up("keep()");
    if (name.empty()) throw std::invalid_argument("a tensor is kept with an empty name");
    kept_.add(name, tensor,
              tensor.defined() && tensor.requires_grad() ? Kind::parameter : Kind::other);
  }

  void evaluate_with(std::int64_t samples, const Score& score) override {
    require_set_up("evaluate_with()");
    if (samples < 1 || !score)
      throw std::invalid_argument("evaluate_with() takes 1 or more samples, and a function");
    test_samples_ = samples;
    score_ = score;
  }

  bool next_step() override {
    if (turns_.is_in_pass() && !workers_.interruption()) {
      throw std::logic_error(
          "a step ended without reduce_gradients(), which may take a count of 0");
    }
    if (turns_.turn() == Turn::set_up) {
      end_set_up();
      if (trained().size() == 0)
        throw std::invalid_argument("nothing that requires a gradient is kept; call keep(model)");
      optimizers_.check(kept_);
    }
    return turns_.next_pass();
  }

  double learning_rate() const override {
    const double peak = job_.optimizer.options.lr;
    return step() > 0 ? job::learning_rate(job_.optimizer, peak, step(), *job_.train.steps) : peak;
  }

  void report(const std::string& name, double sum, std::int64_t count) override {
    add_figure({name, sum, static_cast<double>(count)});
  }
  bool reduce_gradients(const at::Tensor& loss, std::int64_t count) override {
    return end_pass(loss, count, /*runs_backward=*/false);
  }
  bool backward(const at::Tensor& loss, std::int64_t count) override {
    return end_pass(loss, count, /*runs_backward=*/true);
  }

  const std::shared_ptr<const Settings> settings_;
  KeptOptimizers optimizers_;
  LoopGroup workers_;
  Score score_;
  std::uint64_t seed_ = 0;
  bool is_finished_ = false;
  worker::LoopTurns turns_;  // last, as the function's destructors may call the above
};

}  // namespace

job::Facts inspect_loop(const job::Job& job) {
  refuse_keys(job);
  try {
    OwnLoop loop(job, at::kCPU);
    job::Facts facts = loop.facts();
    if (facts.test_samples > 0) facts.metrics = loop.metrics();
    const char* key = job.train.eval_every ? "train.eval_every"
                      : job.train.patience ? "train.patience"
                                           : "checkpoint.best";
    if (facts.test_samples == 0 &&
        (job.train.eval_every || job.train.patience || !job.checkpoint.best.empty())) {
      throw job.error_at(key,
                         "does not go with a loop of your own, unless that calls evaluate_with()");
    }
    return facts;
  } catch (const models::UserError& error) {
    throw job.error_at("model.kind", concat("before its first step, ", error.what()));
  }
}

std::unique_ptr<worker::Trainer> make_loop_trainer(const job::Job& job,
                                                   worker::ActivityBoard& activity) {
  function_of(job);
  const auto make = [job](at::Device device, const WorkerPlan& /*plan*/) {
    return std::make_unique<OwnLoop>(job, device);
  };
  return training::make_collective_trainer(
      job, *job.train.steps, activity, {training::describe_files(job::fingerprints_of(job)), make});
}

}  // namespace troupe::library

void troupe::register_loop(const std::string& name, std::function<void(Loop&)> function) {
  library::registered_loops()[name] = std::move(function);
}

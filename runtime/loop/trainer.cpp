// An engine whose steps are those of a user's loop. The vote, the roll forward and all else of a
// recovery are those of the trainer `collective`.

#include <set>

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/loop/loops.hpp"
#include "runtime/loop/session.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/idle_clock.hpp"
#include "runtime/training/replica.hpp"
#include "runtime/training/sampling.hpp"
#include "runtime/training/state/flat.hpp"
#include "runtime/worker/collective_trainer.hpp"

namespace troupe::loop {
namespace {

using checkpoint::TensorMap;

class LoopSnapshot : public worker::Snapshot {
 public:
  explicit LoopSnapshot(TensorMap state) : state_(std::move(state)) {}

  CheckpointPart write(const std::filesystem::path& folder) override {
    for (const auto& [key, tensor] : state_) {
      if (weights.contains(key) && !training::is_finite(tensor)) {
        throw std::runtime_error(quote(key) + " holds NaN or infinity");
      }
    }
    std::filesystem::create_directories(folder);
    const std::string file = checkpoint::part_name(0);
    const checkpoint::Checksum checksum = checkpoint::write_tensors(folder / file, state_);
    return {file, checksum.bytes, checksum.crc32};
  }

  std::set<std::string> weights;  ///< the keys of those that are trained

 private:
  TensorMap state_;
};

class LoopEngine : public worker::Engine {
 public:
  std::vector<std::string> prepare(const job::Job& job) override {
    function_of(job);
    job_ = job;
    return training::describe_files(job::fingerprints_of(job));
  }

  void load(const WorkerPlan& plan) override {
    if (plan.gpu != plan_.gpu) {
      idle_.reset();
      session_.reset();
      device_.reset();
    }
    plan_ = plan;
    training::adopt_plan(job_.train, plan);
    if (!device_) device_ = training::open_device(job_, plan);
    idle_.emplace(*device_);
  }

  /// Calls the function anew, unless it has only been set up. Nothing else undoes all of its steps.
  void start_afresh() {
    if (session_ && is_fresh_) return;
    last_state_.reset();
    session_.emplace(job_, data::torch_device(*device_));
    is_fresh_ = true;
  }

  void restore(const std::filesystem::path& folder) override {
    start_afresh();
    if (folder.empty()) return;
    TensorMap stored;
    for (const CheckpointPart& part : checkpoint::read_manifest(folder).parts) {
      stored.merge(checkpoint::read_tensors(folder / part.file));
    }
    adopt(stored);
  }

  std::string create_comm_id() override { return device_->backend().create_id(); }

  void connect(const worker::Connection& connection) override {
    groups_.emplace(*device_, job_.cluster, plan_, connection);
  }

  void disconnect() override {
    if (!groups_) return;
    groups_.reset();
    const std::chrono::duration<double> timeout(job_.cluster.timeout);
    device_->synchronize(comm::Clock::now() + std::chrono::ceil<comm::Clock::duration>(timeout),
                         {});
    in_flight_.reset();
  }

  void sync_weights(const worker::Transfer& transfer) override {
    if (transfer.holders >= plan_.mesh.replicas) return;
    const TensorMap state = copy_from(transfer.source_replica);
    if (transfer.origin == Origin::peer) adopt(state);
  }

  void compute_gradients(const worker::Batch& batch, const Instructions& /*unused*/) override {
    idle_->restart();
    is_fresh_ = false;
    models::in_step(step_ = batch.step, [&] { loss_ = session_->compute(step_, *groups_); });
  }

  void finish_reductions() override {
    idle_->during([this] { session_->proposal().reduce(*groups_); });
  }

  Vote vote() override {
    return idle_->during([this] { return session_->proposal().vote(*groups_, loss_); });
  }

  void apply(const worker::Update& update) override {
    models::in_step(step_, [&] { session_->update(update.gradient_divisor); });
  }

  void average_weights() override { ensure(false, "a loop averages gradients"); }
  double idle_share() const override { return idle_->share(); }
  std::vector<Total> losses() const override { return session_->figures(); }

  worker::Evaluation evaluate(const Instructions& /*instructions*/) override {
    throw std::logic_error("internal error: a loop has no test set");
  }

  std::unique_ptr<worker::Snapshot> snapshot(worker::Afterwards /*afterwards*/) override {
    if (plan_.rank > 0) return nullptr;
    auto snapshot = std::make_unique<LoopSnapshot>(capture());
    for (const auto& [key, tensor] : session_->kept().tensors()) {
      if (tensor.requires_grad()) snapshot->weights.insert(key);
    }
    return snapshot;
  }

  /// Lets the function run to its end. The state outlives that, as a failure may yet call for it.
  void finish() {
    if (last_state_) return;
    is_fresh_ = false;
    last_state_ = capture();
    try {
      session_->finish();
    } catch (const models::UserError& error) {
      throw worker::JobError(
          concat("worker ", plan_.rank, " failed after the last step: ", error.what()));
    }
  }

  bool holds_state() const { return last_state_ || (session_ && !session_->has_ended()); }

 private:
  TensorMap capture() { return last_state_ ? *last_state_ : session_->kept().capture(); }

  void adopt(const TensorMap& state) {
    is_fresh_ = false;
    session_->kept().adopt(state);
  }

  /// The source's state. It is received aside, so a failure spoils nobody's own.
  TensorMap copy_from(int source) {
    TensorMap state = capture();
    // Only an optimizer's archive has a size that the others cannot know.
    std::string layout;
    std::vector<std::int64_t> header;
    for (const auto& [key, tensor] : state) {
      const bool is_archive = !session_->kept().tensors().contains(key);
      layout += is_archive ? key : concat(key, tensor.scalar_type(), tensor.sizes());
      header.push_back(tensor.numel());
    }
    const at::Tensor hash = at::tensor(static_cast<std::int64_t>(plan::hash_of(layout)));
    if (!broadcast(hash.clone(), source).equal(hash)) {
      throw InputError(concat("its loop keeps other state than that of worker ", source));
    }
    const at::Tensor sizes = broadcast(at::tensor(header), source);
    const auto* size = sizes.const_data_ptr<std::int64_t>();
    for (auto& [key, tensor] : state) {
      if (plan_.rank != source) {
        tensor = at::empty(tensor.numel() == *size ? tensor.sizes() : at::IntArrayRef(*size),
                           tensor.scalar_type());
      }
      tensor = broadcast(tensor, source);
      ++size;
    }
    return state;
  }

  at::Tensor broadcast(const at::Tensor& on_host, int source) {
    in_flight_ = on_host.to(data::torch_device(*device_));
    training::broadcast_to_replicas(*groups_, {as_bytes(in_flight_)}, source);
    groups_->confirm(groups_->job());
    return std::exchange(in_flight_, {}).cpu();
  }

  // Each ends before those above it, which it may refer to.
  job::Job job_;
  std::shared_ptr<device::Device> device_;
  WorkerPlan plan_;
  std::optional<Session> session_;
  bool is_fresh_ = false;
  std::optional<TensorMap> last_state_;
  Step step_ = 0;
  double loss_ = 0;
  std::optional<training::IdleClock> idle_;
  at::Tensor in_flight_;
  std::optional<training::Groups> groups_;
};

/// A base, so that the engine is made before the trainer that drives it.
struct WithEngine {
  LoopEngine own_engine;
};

class LoopTrainer : private WithEngine, public worker::CollectiveTrainer {
 public:
  LoopTrainer(const job::Job& job, worker::ActivityBoard& activity)
      : CollectiveTrainer(own_engine, job, *job.train.steps, activity, os::unix_time) {}

  void freeze(state_report& report) override {
    CollectiveTrainer::freeze(report);
    if (!own_engine.holds_state()) report.holding = {};
  }

  void enter(const init_train& order, const std::stop_token& stop) override {
    CollectiveTrainer::enter(order, stop);
    if (order.origin == Origin::peer) own_engine.start_afresh();
  }

  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& order) override {
    auto snapshot = CollectiveTrainer::snapshot(order);
    if (order.ends_run) own_engine.finish();
    return snapshot;
  }
};

}  // namespace

std::unique_ptr<worker::Trainer> make_trainer(const job::Job& job,
                                              worker::ActivityBoard& activity) {
  return std::make_unique<LoopTrainer>(job, activity);
}

}  // namespace troupe::loop

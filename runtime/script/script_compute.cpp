#include "runtime/script/script_compute.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include <ATen/autocast_mode.h>

#include "runtime/models/user_error.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::script {
namespace {

/// In place of a micro-batch, for the draws that all ranks must make alike.
constexpr std::int64_t all_ranks = -2;

constexpr const char* no_writes =
    ", and with cluster.partition or cluster.parity only the optimizer may";

}  // namespace

ScriptCompute::ScriptCompute(Context& context, const job::Job& job, const WorkerPlan& plan)
    : LoopCompute(job, context.device), context_(context), plan_(plan) {
  const ScriptModel& model = context.model.value();
  train_samples_ = context.train_samples;
  test_samples_ = context.test_samples;
  gradient_unit_ = static_cast<double>(job.train.batch);
  overlaps_ = false;  // until a pass has shown that it gives each gradient once
  model.keep(kept_, [this](int layer) { return is_own_layer(layer); });
  kept_.state().save_rest = [this, &model] {
    TensorMap rest = context_.turns.ask({Turn::Kind::save});
    if (!partition_) rest.merge(model.changed_frozen(kept_));
    return rest;
  };
  kept_.state().load_rest = [this](const TensorMap& rest) {
    context_.turns.ask({.kind = Turn::Kind::load, .tensors = rest});
  };
  end_set_up();

  // Each parameter has one term of the norm, whichever stage holds it.
  std::map<const void*, training::PlacedUse*> uses;
  for (training::PlacedUse& placed : trained_.uses)
    uses[placed.use.parameter->value.unsafeGetTensorImpl()] = &placed;
  std::int64_t number = 0;
  for (const ModelTensor& own : model.tensors()) {
    if (!own.value.requires_grad() || &model.original_of(own.value) != &own) continue;
    if (const auto found = uses.find(own.value.unsafeGetTensorImpl()); found != uses.end()) {
      found->second->number = number;
      found->second->chunk = chunk_of(own.layer).value_or(0);
    }
    ++number;
  }
  if (job.cluster.has_ranges()) {
    partition_.emplace(job_, plan_, model, kept_, trained_, buffers(), context.turns,
                       ScriptPartition::Optimizers{context.counters, gradient_unit_});
    kept_.follow_storage();
  }
  context_.compute = this;
}

std::optional<int> ScriptCompute::chunk_of(int layer) const {
  const int chunk = plan_.chunk_of(layer);
  return plan_.net_map[chunk].stage == plan_.coordinate().stage ? std::optional(chunk)
                                                                : std::nullopt;
}

bool ScriptCompute::suits(const init_train& order) const {
  return order.plan.holds_the_layers_of(plan_);
}

bool ScriptCompute::holds_state() const {
  const std::optional<Failure>& failure = context_.turns.failure();
  return !failure || failure->keeps_state;
}

training::ReplicaState ScriptCompute::state() {
  kept_.follow_storage();
  return partition_ ? partition_->divide(kept_.state()) : kept_.state();
}

void ScriptCompute::reset(bool with_weights) {
  if (with_weights)
    throw InputError("no checkpoint is intact, not even that of step 0; run the script again");
}

void ScriptCompute::join(const training::StepParts& parts) {
  LoopCompute::join(parts);
  context_.plan = parts.groups.plan();
}

Turn ScriptCompute::turn_for(Turn::Kind kind) const {
  if (groups().connection().stop.stop_requested()) throw PeerError("the generation has ended");
  const bool evaluates = kind == Turn::Kind::evaluate;
  return {kind, pass_, plan::layer_key(job_.seed, evaluates ? 0 : pass_.step, pass_.number, 0)};
}

void ScriptCompute::run_pass() {
  interruption_ = nullptr;
  watch_passes([this] { context_.turns.ask(turn_for(Turn::Kind::pass)); });
  if (interruption_) std::rethrow_exception(interruption_);
}

std::optional<std::string> ScriptCompute::find_write(const std::function<void()>& work,
                                                     std::uint64_t& calls) {
  const bool compares_values = !groups().plan().partition.gathers &&
                               (++calls == 1 || (partition_ && std::has_single_bit(calls)));
  const auto mark_of = [&](const ModelTensor& own) {
    if (own.kind != training::KeptState::Kind::parameter) return 0.0;
    const auto version = static_cast<double>(own.value._version());
    return compares_values ? version + own.value.detach().sum().nan_to_num().item<double>()
                           : version;
  };
  const std::vector<ModelTensor>& tensors = context_.model.value().tensors();
  std::vector<double> before(tensors.size());
  std::ranges::transform(tensors, before.begin(), mark_of);
  work();
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (mark_of(tensors[index]) != before[index]) return tensors[index].name;
  }
  return partition_ ? partition_->state().whole_weights().find_replaced() : std::nullopt;
}

void ScriptCompute::watch_passes(const std::function<void()>& work) {
  const auto name = find_write(work, passes_watched_);
  if (!name) return;
  const std::string what = "a forward pass writes the parameter " + quote(*name);
  if (partition_) throw models::UserError(what + no_writes);
  groups().connection().notice(what +
                               ", so the workers' copies may drift apart; make it a buffer, or "
                               "write it when run.step gives True");
}

void ScriptCompute::backward(const at::Tensor& loss, std::int64_t count,
                             const std::vector<at::Tensor>& inputs) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  try {
    take_gradients(loss, count, /*runs_backward=*/true, inputs);
    overlaps_ = overlaps_ || (count > 0 && !pass_.is_filler);
  } catch (const PeerError&) {
    interruption_ = std::current_exception();
  }
}

void ScriptCompute::update(const worker::Update& update, training::Sync& sync) {
  if (partition_) {
    pending_loss_ = update.loss;
    return;
  }
  if (update.gradient_divisor > 0) {
    give_gradients(update, sync, context_.lends_gradients);
    buffers().commit();
  } else {
    drop_gradients();
  }
  give_update_turn(update.loss);
}

void ScriptCompute::see_new_weights() {
  const std::optional<double> loss = std::exchange(pending_loss_, std::nullopt);
  if (!loss) return;
  const auto name = find_write([&] { give_update_turn(*loss); }, updates_watched_);
  // One that has left its loop may do as it likes.
  if (name && !context_.turns.failure())
    throw models::UserError(concat("the loop writes the parameter ", quote(*name), no_writes));
}

void ScriptCompute::give_update_turn(double loss) {
  models::in_step(pass_.step, [&] {
    context_.turns.ask({.kind = Turn::Kind::update,
                        .pass = pass_,
                        .seed = plan::layer_key(job_.seed, pass_.step, all_ranks, 0),
                        .loss = loss});
  });
}

std::vector<Total> ScriptCompute::end_step() {
  // A script that has left its loop may have done so after the last step.
  if (const auto& failure = context_.turns.failure(); failure && !failure->is_quit)
    context_.turns.throw_failure();
  return LoopCompute::end_step();
}

std::vector<Total> ScriptCompute::score() {
  std::vector<Total> totals;
  for (const auto& [name, tally] : context_.turns.ask(turn_for(Turn::Kind::evaluate)))
    totals.push_back({name, tally[0].item<double>(), tally[1].item<double>()});
  return totals;
}

}  // namespace troupe::script

#include "runtime/worker/step_runner.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/learning_rate.hpp"

namespace troupe::worker {
namespace {

using Doing = Activity::Kind;

double mean(double sum, std::int64_t count) {
  return count > 0 ? sum / static_cast<double>(count) : NAN;
}

}  // namespace

StepOutcome judge(const job::Train& train, const Vote& vote, Step step) {
  if (train.infer) return StepOutcome::applied;  // it changes nothing, so it can spoil nothing
  if (vote.count == 0) return StepOutcome::skipped_empty;
  if (vote.finite) return StepOutcome::applied;
  if (train.non_finite == job::OnNonFinite::skip) return StepOutcome::skipped_non_finite;
  throw JobError(concat("step ", step, " has a non-finite ",
                        std::isfinite(vote.loss) ? "gradient" : "loss",
                        " (NaN or infinity); lower optimizer.lr, look for such values in the data, "
                        "or set train.non_finite = \"skip\""));
}

double gradient_divisor(const job::Train& train, const Vote& vote) {
  constexpr double guard = 1e-6;  // as in PyTorch's clip_grad_norm_
  const auto count = static_cast<double>(vote.gradient_count);
  if (!train.clip_norm || count == 0) return count;
  return count * std::max(1.0, (vote.gradient_norm / count + guard) / *train.clip_norm);
}

StepReport report_of(const Vote& vote, Step step, StepOutcome outcome, double time) {
  return {step, outcome, mean(vote.loss, vote.count), mean(vote.gradient_norm, vote.gradient_count),
          time};
}

StepRunner::StepRunner(Engine& engine, job::Job job, Step last_step, ActivityBoard& activity,
                       std::function<double()> clock)
    : engine_(engine),
      job_(std::move(job)),
      last_step_(last_step),
      activity_(activity),
      clock_(std::move(clock)) {
  update_.learning_rates.resize(job_.optimizer.groups.size() + 1);
}

void StepRunner::freeze(Generation generation) {
  // Generations only count up, so this state is of a run that has since been overwritten.
  if (holding_.generation >= generation) holding_ = {};
}

void StepRunner::enter(const init_train& order) {
  const Coordinate at = order.plan.coordinate();
  once_synced_ = {order.generation, order.step, at.stage, at.shard, false, order.vote};
  origin_ = order.origin;
  unrecorded_.clear();
  activity_.show_step(order.step);
  if (origin_ != Origin::own) holding_ = {};

  engine_.load(order.plan);
  if (origin_ == Origin::checkpoint) engine_.restore(order.checkpoint);
  if (origin_ != Origin::own) return;
  if (holding_.step < order.step) {
    Vote vote = order.vote;
    // That vote's norm was another replica's, so this one's own update is left out.
    if (steps_alone()) vote.gradient_count = 0;
    commit(vote);
  }
  holding_ = once_synced_;
}

void StepRunner::sync(const weights_sync& order) {
  engine_.sync_weights({order.source_replica, order.holders, origin_});
  holding_ = once_synced_;
}

StepReport StepRunner::run(const Batch& batch, const Instructions& instructions) {
  ensure(batch.step == holding_.step + 1, "steps run in order");
  activity_.show_step(batch.step);
  activity_.show(Doing::computing);
  engine_.compute_gradients(batch, instructions);
  activity_.show(Doing::reducing);
  engine_.finish_reductions();
  holding_.in_vote = true;
  activity_.show(Doing::voting);
  const Vote vote = engine_.vote();

  activity_.show(Doing::applying);
  const StepOutcome outcome = commit(vote);
  StepReport& report = unrecorded_.emplace_back(report_of(vote, batch.step, outcome, clock_()));
  report.losses = engine_.losses();
  if (steps_alone() && (batch.step % job_.train.average_every == 0 || batch.step == last_step_)) {
    activity_.show(Doing::averaging);
    engine_.average_weights();
  }
  report.idle_share = engine_.idle_share();
  return report;
}

void StepRunner::forget_up_to(Step recorded) {
  while (!unrecorded_.empty() && unrecorded_.front().step <= recorded) unrecorded_.pop_front();
}

StepOutcome StepRunner::commit(const Vote& vote) {
  Holding after = holding_;
  after.in_vote = false;
  after.last_vote = vote;
  const StepOutcome outcome = judge(job_.train, vote, ++after.step);
  holding_ = {};
  if (outcome == StepOutcome::applied) engine_.apply(update_for(vote, after.step));
  holding_ = after;
  return outcome;
}

const Update& StepRunner::update_for(const Vote& vote, Step step) {
  update_.gradient_divisor = gradient_divisor(job_.train, vote);
  for (std::size_t group = 0; group < update_.learning_rates.size(); ++group) {
    const double peak = job::options_of(job_.optimizer, group).lr;
    update_.learning_rates[group] = job::learning_rate(job_.optimizer, peak, step, last_step_);
  }
  return update_;
}

}  // namespace troupe::worker

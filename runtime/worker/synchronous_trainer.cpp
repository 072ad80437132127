#include "runtime/worker/synchronous_trainer.hpp"

#include <algorithm>
#include <cmath>

#include "messages/text.hpp"
#include "runtime/job/learning_rate.hpp"
#include "runtime/os/host.hpp"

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
                        " (NaN or infinity); lower the learning rate, look for such values in the "
                        "data, or set train.non_finite = \"skip\""));
}

double gradient_divisor(const job::Train& train, const Vote& vote) {
  constexpr double guard = 1e-6;  // as in PyTorch's clip_grad_norm_
  const auto count = static_cast<double>(vote.count);
  if (!train.clip_norm || count == 0) return count;
  return count * std::max(1.0, (vote.gradient_norm / count + guard) / *train.clip_norm);
}

Update update_for(const job::Job& job, const Vote& vote, Step step, Step last_step) {
  Update update{.gradient_divisor = gradient_divisor(job.train, vote),
                .loss = mean(vote.loss, vote.count)};
  for (std::size_t group = 0; group <= job.optimizer.groups.size(); ++group) {
    const double peak = job::options_of(job.optimizer, group).lr;
    update.learning_rates.push_back(job::learning_rate(job.optimizer, peak, step, last_step));
  }
  return update;
}

StepReport report_of(const Vote& vote, Step step, StepOutcome outcome, double time) {
  return {.step = step,
          .outcome = outcome,
          .loss = mean(vote.loss, vote.count),
          .gradient_norm = mean(vote.gradient_norm, vote.count),
          .time = time,
          .count = vote.count};
}

void SynchronousTrainer::freeze(state_report& report) {
  // Generations only count up, so a later one's state is of a run that has since been overwritten.
  if (holding_.generation >= report.generation || !holds_state()) holding_ = {};
  report.holding = holding_;
  report.steps.assign(unrecorded_.begin(), unrecorded_.end());
}

void SynchronousTrainer::enter(const init_train& order, const CheckpointFiles& checkpoint,
                               const std::stop_token& stop) {
  const Coordinate at = order.plan.coordinate();
  start_ = order.step;
  once_synced_ = order.origin == Origin::own
                     ? holding_
                     : Holding{.replica_since = order.generation, .replica = at.replica};
  once_synced_.generation = order.generation;
  once_synced_.step = std::max(order.step, order.own_step);
  once_synced_.stage = at.stage;
  once_synced_.shard = at.shard;
  once_synced_.in_vote = false;
  once_synced_.last_vote = order.vote;
  const auto is_unused = [&](const Part& part) {
    return part.generation != order.redeal.from.generation;
  };
  std::erase_if(once_synced_.parts, is_unused);
  std::erase_if(holding_.parts, is_unused);
  part_ = {order.generation, order.plan.rank, order.plan.mesh, order.plan.partition};
  has_stepped_ = false;
  origin_ = order.origin;
  stop_ = stop;
  std::erase_if(unrecorded_, [&](const StepReport& report) {
    return report.step <= order.step || origin_ != Origin::own;
  });
  activity_.show_step(order.step);

  if (origin_ != Origin::own) holding_ = {};
  load(order);
  if (origin_ == Origin::checkpoint) restore(checkpoint);
  if (origin_ == Origin::checkpoint && rounds()) rounds()->start_at(order.step);
  if (origin_ != Origin::own) return;
  if (const Step step = once_synced_.step; holding_.step < step) {
    const StepOutcome outcome = commit(order.vote);
    if (step > order.step)
      unrecorded_.push_back(report_of(order.vote, step, outcome, os::unix_time()));
  }
  holding_ = once_synced_;
}

void SynchronousTrainer::sync(const weights_sync& order) {
  if (rounds()) rounds()->rejoin(/*is_holder=*/origin_ != Origin::peer);
  transfer({order.source_replica, order.holders, origin_});
  holding_ = once_synced_;
  if (part_.partition.ranges > 0) holding_.parts.push_back(part_);
  advance_rounds(start_);
}

void SynchronousTrainer::run(const run_steps& order, const StepListener& listener) {
  while (!unrecorded_.empty() && unrecorded_.front().step <= order.recorded)
    unrecorded_.pop_front();
  Batch batch{order.first, order.seed, order.cursor};
  for (; batch.step <= order.last && !stop_.stop_requested(); ++batch.step) {
    if (batch.step > holding_.step) take_step(batch, order.instructions);
    advance_rounds(batch.step);
    listener.on_step(unrecorded_.at(batch.step - unrecorded_.front().step));
    batch.cursor.offset += order.samples;
  }
}

void SynchronousTrainer::take_step(const Batch& batch, const Instructions& instructions) {
  ensure(batch.step == holding_.step + 1, "steps run in order");
  if (!std::exchange(has_stepped_, true) && !holding_.parts.empty()) {
    holding_.parts = {part_};
    drop_earlier_part();
  }
  activity_.show_step(batch.step);
  activity_.show(Doing::computing);
  compute(batch, instructions);
  activity_.show(Doing::reducing);
  agree();
  const bool keeps_parity = part_.partition.parity_groups > 0;
  holding_.in_vote = !keeps_parity;
  activity_.show(Doing::voting);
  const Vote result = vote();
  if (keeps_parity) {
    activity_.show(Doing::keeping_parity);
    if (judge(job_.train, result, batch.step) == StepOutcome::applied)
      prepare_parity(update_for(job_, result, batch.step, last_step_));
    holding_.in_vote = true;
    vote_again();
  }
  activity_.show(Doing::applying);
  const StepOutcome outcome = commit(result);
  end_step(unrecorded_.emplace_back(report_of(result, batch.step, outcome, os::unix_time())));
}

void SynchronousTrainer::advance_rounds(Step step) {
  if (!rounds()) return;
  activity_.show(Doing::averaging);
  rounds()->advance(step);
}

StepOutcome SynchronousTrainer::commit(const Vote& vote) {
  Holding after = holding_;
  after.in_vote = false;
  after.last_vote = vote;
  const StepOutcome outcome = judge(job_.train, vote, ++after.step);
  holding_ = {};
  if (outcome == StepOutcome::applied) {
    update(update_for(job_, vote, after.step, last_step_));
  } else if (rounds()) {
    // The other replicas may not skip it, and a script's schedules must keep up with theirs.
    update({.gradient_divisor = 0, .loss = NAN});
  }
  holding_ = after;
  return outcome;
}

}  // namespace troupe::worker

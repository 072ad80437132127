#pragma once

#include <deque>
#include <functional>
#include <stdexcept>

#include "runtime/worker/trainer.hpp"

namespace troupe::worker {

// What follows from a step's result, for every trainer.

/// Throws `JobError` if the job ends with it.
StepOutcome judge(const job::Train& train, const Vote& vote, Step step);

/// What the summed gradients are divided by: the count, and clipping.
double gradient_divisor(const job::Train& train, const Vote& vote);

StepReport report_of(const Vote& vote, Step step, StepOutcome outcome, double time);

/// Takes an engine through whole steps and from one generation into the next, and knows at every
/// moment what state it holds. It runs on the device's thread, and in the simulator.
///
/// 1. A rank enters the vote only when all its reductions are complete.
/// 2. State changes only after the vote, so ranks are never more than one step apart.
/// 3. What to do is decided from the vote alone, so all ranks decide alike, and one that missed its
///    result can do the same when it is told.
/// 4. While state is being written, whether by the optimizer or a copy, the worker counts as empty.
class StepRunner {
 public:
  /// `clock` gives Unix seconds.
  StepRunner(Engine& engine, job::Job job, Step last_step, ActivityBoard& activity,
             std::function<double()> clock);

  /// Called as each generation opens, before its `holding` is reported.
  void freeze(Generation generation);
  void enter(const init_train& order);
  void sync(const weights_sync& order);
  StepReport run(const Batch& batch, const Instructions& instructions);

  const Holding& holding() const { return holding_; }
  /// The reports of this generation's steps, but for those that the history is known to have.
  const std::deque<StepReport>& unrecorded() const { return unrecorded_; }
  void forget_up_to(Step recorded);

 private:
  /// Does what the vote of the next step calls for.
  StepOutcome commit(const Vote& vote);
  const Update& update_for(const Vote& vote, Step step);
  bool steps_alone() const { return job_.train.average == job::Average::weights; }

  Engine& engine_;
  job::Job job_;
  Step last_step_;
  ActivityBoard& activity_;
  std::function<double()> clock_;
  Update update_;

  Holding holding_;
  Holding once_synced_;
  Origin origin_ = Origin::peer;
  std::deque<StepReport> unrecorded_;
};

}  // namespace troupe::worker

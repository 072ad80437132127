#pragma once

#include <deque>
#include <filesystem>

#include "runtime/job/job.hpp"
#include "runtime/worker/rounds.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::worker {

/// The global batch of one step.
struct Batch {
  Step step = 0;
  std::uint64_t seed = 0;
  Cursor cursor;
};

struct Update {
  double gradient_divisor = 1;  ///< the count, and clipping; 0 if a lone replica skips the step
  std::vector<double> learning_rates;  ///< by parameter group
  double loss = 0;                     ///< the step's mean
};

/// A copy of all state among the replicas of a stage.
struct Transfer {
  int source_replica = 0;
  int holders = 1;               ///< how many replicas have the state already
  Origin origin = Origin::peer;  ///< this worker's own
};

// What follows from a vote, for every trainer.

/// Throws `JobError` if the job ends with it.
StepOutcome judge(const job::Train& train, const Vote& vote, Step step);
/// What the summed gradients are divided by: the count, and clipping.
double gradient_divisor(const job::Train& train, const Vote& vote);
Update update_for(const job::Job& job, const Vote& vote, Step step, Step last_step);
StepReport report_of(const Vote& vote, Step step, StepOutcome outcome, double time);

/// Commits whole steps, goes from one generation into the next, and knows at every moment what
/// state it holds. The parts of a step are left to a subclass: the real one, or the simulator's.
///
/// 1. A rank enters the vote only when it has agreed with the others on the gradients.
/// 2. State changes only after the vote, so ranks are never more than one step apart.
/// 3. What to do is decided from the vote alone, so all ranks decide alike, and one that missed its
///    result can do the same when it is told.
/// 4. While state is being written, whether by the optimizer or a copy, the worker counts as empty.
/// 5. With parity, a second vote comes between. A rank enters it only with the parity of the state
///    to come, so after a loss all either have the old state and its parity, or can roll forward.
/// 6. A rank keeps the part that it was dealt before until a step is granted, as all then have
///    their new ones.
/// 7. A replica that steps alone has a vote of its own, so all this holds within it. A generation
///    begins at the slowest one's step, and the others leave out the steps that they have taken.
class SynchronousTrainer : public Trainer {
 public:
  void freeze(state_report& report) override;
  void enter(const init_train& order, const CheckpointFiles& checkpoint,
             const std::stop_token& stop) override;
  void sync(const weights_sync& order) override;
  void run(const run_steps& order, const StepListener& listener) override;

 protected:
  /// `activity` must outlive it.
  SynchronousTrainer(job::Job job, Step last_step, ActivityBoard& activity)
      : job_(std::move(job)), last_step_(last_step), activity_(activity) {}

  /// Of this generation's state.
  Origin origin() const { return origin_; }

  virtual void advance_rounds(Step step);

  const job::Job job_;
  const Step last_step_;

 private:
  /// Takes a place in the mesh, and keeps what state it has for that.
  virtual void load(const init_train& order) = 0;
  virtual void restore(const CheckpointFiles& checkpoint) = 0;
  /// Copies the state to the replicas that have none.
  virtual void transfer(const Transfer& transfer) = 0;
  /// False if something other than these calls has put an end to it.
  virtual bool holds_state() const = 0;

  // A step.
  virtual void compute(const Batch& batch, const Instructions& instructions) = 0;
  /// The gradients are then finished, and outlast `disconnect`, so `update` can follow that.
  virtual void agree() = 0;
  /// A collective over the job, or the replica. Whoever passes it knows that all have entered it.
  virtual Vote vote() = 0;
  /// It waits for no one. A step that the whole job skips has none.
  virtual void update(const Update& update) = 0;
  /// Adds the losses and the times to the report.
  virtual void end_step(StepReport& report) = 0;

  /// Null unless replicas step alone.
  virtual Rounds* rounds() { return nullptr; }

  // With a partition.
  /// Works out the parity that the state will have after `update`, and changes nothing else.
  virtual void prepare_parity(const Update& /*update*/) {}
  /// Whoever passes it knows that all ranks have entered it.
  virtual void vote_again() {}
  /// Before a generation's first step. There may be none.
  virtual void drop_earlier_part() {}

  void take_step(const Batch& batch, const Instructions& instructions);
  /// Does what the vote of the next step calls for.
  StepOutcome commit(const Vote& vote);

  ActivityBoard& activity_;
  std::stop_token stop_;
  Holding holding_;
  Holding once_synced_;
  Part part_;       ///< this generation's
  Step start_ = 0;  ///< of this generation
  bool has_stepped_ = false;
  Origin origin_ = Origin::peer;
  std::deque<StepReport> unrecorded_;  ///< those that the history may still lack
};

}  // namespace troupe::worker

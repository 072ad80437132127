#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "runtime/scheduler/history.hpp"
#include "runtime/scheduler/link_watch.hpp"
#include "runtime/scheduler/pace.hpp"
#include "runtime/scheduler/saver.hpp"
#include "runtime/scheduler/stragglers.hpp"

namespace troupe::scheduler {

/// Grants one generation's steps, evaluations and checkpoints, and turns reports into history.
///
/// 1. The grant stays `Pace::lead` of training, and at least two steps, ahead of the last finished
///    step, across epochs too. So the scheduler is on no step's critical path.
/// 2. A step or an evaluation is published once, in order, when every rank has reported it.
/// 3. No step is granted past an evaluation until that is written. It could not be made up for once
///    the weights have moved on, and it may end the run or call for a checkpoint.
/// 4. No step is granted past a checkpoint that is due while the last is still being written,
///    or past the best one until that is: after a failure only its own step could write it again.
/// 5. With tables a step counts once any rank has reported it, and none is granted during a
///    checkpoint, which is read from the tables themselves.
/// 6. Replicas that step alone are granted whole rounds.
class Progress {
 public:
  /// Whether to go on granting. A generation only ever moves down this list.
  /// `salvage` saves without an evaluation that is due, as that may be what has failed.
  enum class Aim { train, pause, pause_and_save, salvage };

  /// It starts where `history` ends. All that is referred to must outlive it.
  Progress(const job::Job& job, Generation generation, const Layout& layout, History& history,
           Saver& saver, Actions& actions, Instant now);

  void on(const one_step_done& report, Instant now);
  void on(const evaluation_done& report, Instant now);
  void on(const history_written& receipt, Instant now);

  /// Grants all that it may.
  void advance(Aim aim, Instant now);

  /// Whether it grants no more, and all that it has granted is done.
  bool has_settled() const;
  Step granted() const { return granted_; }
  /// The servers may hold all steps that were granted, reported or not. So those are reached before
  /// any checkpoint, from which they would otherwise be applied again.
  void catch_up_to(std::optional<Step> last_granted);
  /// Whether the run has no step left to grant.
  bool is_at_end() const { return granted_ == timeline_.last_step || early_stop_; }
  const std::optional<std::string>& early_stop() const { return early_stop_; }

  const Pace& pace() const { return pace_; }
  /// When a step or an evaluation last finished.
  Instant last_headway() const { return last_headway_; }
  void postpone(Instant::duration pause) { last_headway_ += pause; }

 private:
  void gather(const one_step_done& report);
  void note_steps(Step before, Instant now);
  /// Each returns whether the step after the granted may follow.
  bool is_catching_up() const {
    return granted_ < horizon_ && aim_ != Aim::salvage && !is_at_end();
  }
  bool evaluate_if_due();
  bool save_if_due(Instant now);
  /// The last step that may be granted while the job trains on.
  Step grant_limit(Instant now) const;
  void grant_up_to(Step last);
  void send(const StageMessage& message) { actions_.push_back(ToAllStages{message}); }

  const job::Job& job_;
  const Generation generation_;
  const int ranks_;
  const Step least_window_;  ///< that keeps every thread with steps of its own busy
  History& history_;
  const plan::Timeline& timeline_;
  Saver& saver_;
  Actions& actions_;

  Aim aim_ = Aim::train;
  const Step first_step_;
  Step granted_;
  Step horizon_ = 0;
  Step recorded_;
  std::deque<GatheredStep> open_steps_;  ///< those that follow the history
  bool is_evaluating_ = false;
  /// By rank, so that the sums do not depend on the order of arrival.
  std::map<int, evaluation_done> evaluation_parts_;
  std::optional<std::string> early_stop_;
  Pace pace_;
  Stragglers stragglers_;
  LinkWatch link_watch_;
  Instant last_headway_;
};

}  // namespace troupe::scheduler

#pragma once

#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "runtime/control/actions.hpp"
#include "runtime/job/job.hpp"
#include "runtime/plan/timeline.hpp"

namespace troupe::control {

/// Grants steps ahead of the workers, and turns their reports into one history.
///
/// 1. The grant stays `lead` of training, and at least two steps, ahead of the last finished step,
///    across epochs and evaluations too. So the scheduler is on no step's critical path.
/// 2. A step or an evaluation is published once, in order, when every rank has reported it.
class Progress {
 public:
  static constexpr std::chrono::milliseconds lead{250};

  Progress(const job::Job& job, plan::Timeline timeline, Generation generation, int ranks);

  void start(Actions& actions);
  void record(const one_step_done& report, Instant now, Actions& actions);
  void record(const evaluation_done& report, Actions& actions);

  Step finished_step() const { return finished_; }
  bool complete() const { return finished_ == timeline_.last_step && evaluations_.empty(); }

 private:
  struct OpenStep {
    StepReport report;
    int reports = 0;
  };

  /// By rank, so that the sums do not depend on the order of arrival.
  using OpenEvaluation = std::map<int, evaluation_done>;

  void publish_finished_steps(Instant now, Actions& actions);
  Step window(Instant now);
  void grant_up_to(Step last, Actions& actions);

  const job::Job& job_;
  plan::Timeline timeline_;
  Generation generation_;
  int ranks_;
  Step granted_ = 0;
  Step finished_ = 0;
  std::deque<OpenStep> open_steps_;  ///< from `finished_ + 1` on
  std::map<Step, OpenEvaluation> evaluations_;
  std::deque<std::pair<Instant, Step>> recent_;  ///< when a run of steps finished, and its first
};

}  // namespace troupe::control

#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

#include "runtime/job/learning_rate.hpp"
#include "runtime/plan/timeline.hpp"
#include "runtime/scheduler/actions.hpp"
#include "runtime/scheduler/scoreboard.hpp"

namespace troupe::scheduler {

/// The run's one history, as the scheduler has published it. It outlives generations.
class History {
 public:
  History(const job::Job& job, plan::Timeline timeline, const events::Past& past, Actions& actions)
      : optimizer_(job.optimizer),
        timeline_(timeline),
        actions_(actions),
        step_(past.step),
        furthest_step_(past.step),
        scores_(job, past.evaluations) {}

  const plan::Timeline& timeline() const { return timeline_; }
  const Scoreboard& scores() const { return scores_; }
  Step step() const { return step_; }
  /// Of that step; NaN unless this scheduler has added it.
  double loss() const { return last_.step == step_ && step_ > 0 ? last_.loss : NAN; }
  /// The last step that it has ever had.
  Step furthest_step() const { return furthest_step_; }

  void add(StepReport report) {
    const auto told = std::ranges::find(report.losses, learning_rate_figure, &Total::name);
    if (told != report.losses.end()) {
      told_rate_ = told->sum;
      report.losses.erase(told);
    }
    last_ = report;
    step_ = report.step;
    furthest_step_ = std::max(furthest_step_, step_);
    actions_.push_back(Publish{events::Stepped{
        report, timeline_.cursor_of(step_).epoch, timeline_.samples_of(step_),
        told_rate_
            ? *told_rate_
            : job::learning_rate(optimizer_, optimizer_.options.lr, step_, timeline_.last_step)}});
  }

  /// Keeps the report of a step that one worker took alone, until those before it are in.
  void hold(const StepReport& report) {
    if (report.step > step_) held_.emplace(report.step, report);
  }

  void add_held_up_to(Step last) {
    while (step_ < last && held_.contains(step_ + 1)) add(held_.extract(step_ + 1).mapped());
  }

  std::vector<Step> held_steps() const {
    std::vector<Step> steps;
    steps.reserve(held_.size());
    for (const auto& entry : held_) steps.push_back(entry.first);
    return steps;
  }

  void drop_held() { held_.clear(); }

  void add(events::Evaluated evaluation) {
    scores_.record(evaluation);
    actions_.push_back(Publish{std::move(evaluation)});
  }

  /// Publishes the decision, and so ends with the step that it goes on from.
  void decide(const Journal& journal) {
    step_ = journal.step;
    scores_.rewind(step_);
    actions_.push_back(Publish{events::Decided{journal}});
  }

 private:
  const job::Optimizer& optimizer_;
  plan::Timeline timeline_;
  Actions& actions_;
  Step step_;
  Step furthest_step_;
  StepReport last_;
  std::optional<double> told_rate_;
  Scoreboard scores_;
  std::map<Step, StepReport> held_;
};

}  // namespace troupe::scheduler

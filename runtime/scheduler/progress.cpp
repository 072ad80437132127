#include "runtime/scheduler/progress.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe::scheduler {
namespace {

/// A thread has a step in hand and the next on its way, and as many again hide the grants' delay.
Step least_window_of(const job::Train& train, const WorkerPlan& plan) {
  if (train.is_in_lockstep()) return 0;
  return Step{4} * plan.readers() * plan.threads *
         std::max<Step>(1, std::ssize(plan.split.workers));
}

}  // namespace

Progress::Progress(const job::Job& job, Generation generation, const Layout& layout,
                   History& history, Saver& saver, Actions& actions, Instant now)
    : job_(job),
      generation_(generation),
      ranks_(layout.plans.front().mesh.size()),
      least_window_(least_window_of(job.train, layout.plans.front())),
      history_(history),
      timeline_(history.timeline()),
      saver_(saver),
      actions_(actions),
      first_step_(history.step() + 1),
      granted_(history.step()),
      recorded_(granted_),
      early_stop_(history.scores().reason_to_stop_at(granted_)),
      pace_(granted_, now),
      stragglers_(job.train.is_split() ? layout.plans.front().readers() : ranks_),
      link_watch_(job, layout),
      last_headway_(now) {}

void Progress::on(const one_step_done& report, Instant now) {
  const Step before = history_.step();
  if (job_.train.uses_tables()) {
    for (const StepReport& step : report.steps) history_.hold(step);
    history_.add_held_up_to(granted_);
  } else {
    gather(report);
  }
  note_steps(before, now);
  for (const auto& text : {stragglers_.record(report, now), link_watch_.record(report)}) {
    if (text) actions_.push_back(Publish{events::Notice{*text}});
  }
}

void Progress::gather(const one_step_done& report) {
  const Step before = history_.step();
  for (const StepReport& step : report.steps) {
    ensure(step.step > before && step.step <= granted_, "only granted steps are reported");
    const auto place = static_cast<std::size_t>(step.step - before - 1);
    if (place >= open_steps_.size()) open_steps_.resize(place + 1);
    open_steps_[place].add(step, /*leads=*/report.rank == 0);
  }
  for (; !open_steps_.empty() && open_steps_.front().ranks == ranks_; open_steps_.pop_front()) {
    history_.add(open_steps_.front().report);
  }
}

void Progress::note_steps(Step before, Instant now) {
  if (history_.step() == before) return;
  pace_.record(history_.step(), now);
  last_headway_ = now;
}

void Progress::on(const evaluation_done& report, Instant now) {
  evaluation_parts_.emplace(report.rank, report);
  if (std::ssize(evaluation_parts_) < ranks_) return;

  events::Evaluated whole{.step = report.step, .epoch = timeline_.cursor_of(report.step).epoch};
  for (const auto& [rank, part] : std::exchange(evaluation_parts_, {})) {
    whole.samples += part.samples;
    whole.time = std::max(whole.time, part.time);
    for (const Total& total : part.totals) add_to(whole.totals, total);
  }
  history_.add(std::move(whole));
  early_stop_ = history_.scores().reason_to_stop_at(report.step);
  last_headway_ = now;
}

void Progress::on(const history_written& receipt, Instant /*now*/) {
  recorded_ = receipt.step;
  if (receipt.evaluated_step == granted_) is_evaluating_ = false;
}

void Progress::advance(Aim aim, Instant now) {
  aim_ = std::max(aim_, aim);
  while (evaluate_if_due() && save_if_due(now) && (aim_ == Aim::train || is_catching_up()) &&
         !is_at_end()) {
    const Step limit = aim_ == Aim::train ? grant_limit(now) : horizon_;
    const bool waits_for_save =
        job_.train.uses_tables() ? saver_.is_busy() : saver_.is_saving_best();
    if (granted_ >= limit || waits_for_save) return;
    const Step first = granted_ + 1;
    grant_up_to(std::min({limit, timeline_.next_boundary(first), saver_.next_due(first)}));
    history_.add_held_up_to(granted_);  // that an earlier generation took
  }
}

void Progress::catch_up_to(std::optional<Step> last_granted) {
  // A new scheduler cannot know. The survivors have reported all but one step, and none is granted
  // while an evaluation or the best checkpoint is due. Any other may have been written already.
  const bool is_held_up =
      (timeline_.evaluates_after(granted_) && !history_.scores().has(granted_)) ||
      history_.scores().beats(granted_, saver_.best_step());
  horizon_ = last_granted.value_or(is_held_up && granted_ > 0 ? granted_ : granted_ + 1);
}

bool Progress::has_settled() const {
  return (aim_ != Aim::train || is_at_end()) && history_.step() == granted_ && !is_catching_up() &&
         !is_evaluating_ && !saver_.is_busy();
}

bool Progress::evaluate_if_due() {
  if (is_evaluating_) return false;
  if (aim_ == Aim::salvage) return true;
  if (granted_ == 0 || !timeline_.evaluates_after(granted_) || history_.scores().has(granted_)) {
    return true;
  }
  is_evaluating_ = true;
  send(evaluation_start{generation_, granted_});
  return false;
}

bool Progress::save_if_due(Instant now) {
  if (granted_ == 0 || saver_.has_tried(granted_)) return true;
  const bool is_best = history_.scores().beats(granted_, saver_.best_step());
  if (!is_best && !is_at_end() && aim_ < Aim::pause_and_save && !saver_.is_due(granted_, now)) {
    return true;
  }
  if (is_catching_up()) return true;
  if (saver_.is_busy()) return false;
  saver_.start({generation_, granted_, is_at_end() || aim_ != Aim::train, is_at_end()},
               {generation_, granted_, timeline_.cursor_of(granted_ + 1), {}, is_best}, ranks_);
  return true;
}

Step Progress::grant_limit(Instant now) const {
  const Step limit = history_.step() + std::max(pace_.window(), least_window_);
  if (!job_.train.steps_alone()) return limit;
  // Checkpoints and changes of size come where a grant ends, so a very long round is cut up.
  constexpr double longest_seconds = 60;
  constexpr Step fewest_steps = 16;
  const Step longest =
      std::max<Step>(fewest_steps, std::llround(longest_seconds * pace_.steps_per_second(now)));
  const Step round = job_.train.average_every;
  return std::min(plan::divide_up(limit + job_.outer.overlap, round) * round, limit + longest);
}

void Progress::grant_up_to(Step last) {
  const Step first = granted_ + 1;
  const Cursor cursor = timeline_.cursor_of(first);
  if (cursor.offset == 0 || first == first_step_) {
    send(sampler_sync{generation_, static_cast<std::uint64_t>(job_.seed), cursor});
    send(next_epoch_start{generation_, cursor.epoch});
  }
  granted_ = last;
  send(one_step_start{generation_, first, last, recorded_});
  if (timeline_.ends_epoch(last)) send(next_epoch_end{generation_, cursor.epoch});
}

}  // namespace troupe::scheduler

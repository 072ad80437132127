#include "runtime/control/progress.hpp"

#include <algorithm>

#include "runtime/job/learning_rate.hpp"

namespace troupe::control {
namespace {

constexpr Step smallest_window = 2;

void add_to(std::vector<Total>& totals, const Total& part) {
  auto total = std::ranges::find(totals, part.name, &Total::name);
  if (total == totals.end()) total = totals.insert(total, {part.name});
  total->sum += part.sum;
  total->count += part.count;
}

}  // namespace

Progress::Progress(const job::Job& job, plan::Timeline timeline, Generation generation, int ranks)
    : job_(job), timeline_(timeline), generation_(generation), ranks_(ranks) {}

void Progress::start(Actions& actions) { grant_up_to(smallest_window, actions); }

void Progress::record(const one_step_done& report, Instant now, Actions& actions) {
  for (const StepReport& step : report.steps) {
    ensure(step.step > finished_ && step.step <= granted_, "only granted steps are reported");
    const auto place = static_cast<std::size_t>(step.step - finished_ - 1);
    if (place >= open_steps_.size()) open_steps_.resize(place + 1);
    OpenStep& open = open_steps_[place];
    const double latest = std::max(open.report.time, step.time);
    const double idle_share = open.report.idle_share + step.idle_share / ranks_;
    if (report.rank == 0) open.report = step;
    open.report.idle_share = idle_share;
    open.report.time = latest;
    ++open.reports;
  }
  publish_finished_steps(now, actions);
}

void Progress::publish_finished_steps(Instant now, Actions& actions) {
  const Step before = finished_;
  for (; !open_steps_.empty() && open_steps_.front().reports == ranks_; open_steps_.pop_front()) {
    const Step step = ++finished_;
    const job::Optimizer& optimizer = job_.optimizer;
    actions.push_back(Publish{events::Stepped{
        .report = open_steps_.front().report,
        .epoch = timeline_.cursor_of(step).epoch,
        .samples = timeline_.samples_of(step),
        .learning_rate =
            job::learning_rate(optimizer, optimizer.options.lr, step, timeline_.last_step),
    }});
  }
  if (finished_ == before) return;
  recent_.emplace_back(now, before + 1);
  grant_up_to(finished_ + window(now), actions);
}

// As many steps as have finished within the lead. While the window itself holds the workers back,
// this doubles with each round trip.
Step Progress::window(Instant now) {
  while (recent_.front().first < now - lead) recent_.pop_front();
  return std::max(smallest_window, finished_ + 1 - recent_.front().second);
}

void Progress::grant_up_to(Step last, Actions& actions) {
  const auto send = [&](const StageMessage& message) { actions.push_back(ToAllStages{message}); };
  last = std::min(last, timeline_.last_step);
  while (granted_ < last) {
    const Step first = granted_ + 1;
    const Cursor cursor = timeline_.cursor_of(first);
    if (cursor.offset == 0) {
      send(sampler_sync{generation_, static_cast<std::uint64_t>(job_.seed), cursor});
      send(next_epoch_start{generation_, cursor.epoch});
    }
    granted_ = std::min(last, timeline_.next_boundary(first));
    send(one_step_start{generation_, first, granted_});
    if (timeline_.ends_epoch(granted_)) send(next_epoch_end{generation_, cursor.epoch});
    if (timeline_.evaluates_after(granted_)) {
      send(evaluation_start{generation_, granted_});
      evaluations_.try_emplace(granted_);
    }
  }
}

void Progress::record(const evaluation_done& report, Actions& actions) {
  OpenEvaluation& parts = evaluations_.at(report.step);
  parts.emplace(report.rank, report);
  if (std::ssize(parts) < ranks_) return;

  events::Evaluated whole{.step = report.step, .epoch = timeline_.cursor_of(report.step).epoch};
  for (const auto& [rank, part] : parts) {
    whole.samples += part.samples;
    whole.time = std::max(whole.time, part.time);
    for (const Total& total : part.totals) add_to(whole.totals, total);
  }
  actions.push_back(Publish{std::move(whole)});
  evaluations_.erase(report.step);
}

}  // namespace troupe::control

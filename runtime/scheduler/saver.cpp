#include "runtime/scheduler/saver.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "messages/text.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::scheduler {

Saver::Saver(const job::Checkpoint& settings, Step best_step, Actions& actions, Instant now)
    : period_(settings.every), actions_(actions), best_step_(best_step), last_time_(now) {}

bool Saver::is_due(Step step, Instant now) const {
  if (period_.steps && step % *period_.steps == 0) return true;
  // The others can wait for any later step, and so never hold up the grants.
  if (is_busy()) return false;
  return !requests_.empty() || (!period_.steps && now - last_time_ >= Seconds(period_.seconds));
}

Step Saver::next_due(Step step) const {
  if (!period_.steps) return std::numeric_limits<Step>::max();
  return plan::divide_up(step, *period_.steps) * *period_.steps;
}

void Saver::start(const checkpoint_start& order, events::Saved description, int ranks) {
  tried_step_ = order.step;
  error_.clear();
  open_ = Open{std::move(description), ranks};
  actions_.push_back(ToAllStages{order});
}

void Saver::on(const checkpoint_done& report, Instant now) {
  ensure(open_ && open_->saved.step == report.step, "only an open checkpoint is reported");
  events::Saved& saved = open_->saved;
  if (!report.part.file.empty()) saved.parts.push_back(report.part);
  saved.stall_seconds = std::max(saved.stall_seconds, report.stall_seconds);
  if (error_.empty()) error_ = report.error;
  if (--open_->awaited > 0) return;

  if (error_.empty()) {
    std::ranges::sort(saved.parts, {}, &CheckpointPart::file);
    actions_.push_back(Publish{saved});
  } else {
    on(checkpoint_published{saved.generation, saved.step, "", error_, best_step_}, now);
  }
}

void Saver::on(const checkpoint_published& receipt, Instant now) {
  best_step_ = receipt.best_step;
  if (open_ && open_->saved.generation == receipt.generation) {
    open_.reset();
    error_ = receipt.error;
  }
  if (receipt.error.empty()) {
    saved_step_ = receipt.step;
    return finish(receipt.step, {ExitStatus::done, receipt.folder}, now);
  }
  actions_.push_back(Publish{events::NotSaved{receipt.generation, receipt.step, receipt.error}});
  finish(receipt.step, {ExitStatus::failed, "the checkpoint was not saved: " + receipt.error}, now);
}

void Saver::on(const checkpoint_found& receipt) {
  saved_step_ = receipt.step;
  best_step_ = receipt.best_step;
}

void Saver::abandon() {
  open_.reset();
  tried_step_ = 0;
  // The job may go back to an earlier step.
  for (const auto& entry : std::exchange(requests_, {})) requests_.emplace(0, entry.second);
}

void Saver::request(RequestId request, Step step) { requests_.emplace(step, request); }

void Saver::close(const std::string& reason) {
  for (const auto& entry : std::exchange(requests_, {})) {
    actions_.push_back(Answer{entry.second, {ExitStatus::failed, reason}});
  }
}

void Saver::finish(Step step, const command_result& result, Instant now) {
  last_time_ = now;
  while (!requests_.empty() && requests_.begin()->first <= step) {
    actions_.push_back(Answer{requests_.extract(requests_.begin()).mapped(), result});
  }
}

}  // namespace troupe::scheduler

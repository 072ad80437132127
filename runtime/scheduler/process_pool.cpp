#include "runtime/scheduler/process_pool.hpp"

namespace troupe::scheduler {

void ProcessPool::on(const events::Staffing& staffing) {
  wanted_ = count_of(staffing.wanted, role_);
  for (const Member& member : staffing.lost) {
    if (processes_.contains(member.pid)) lost_.insert(member.pid);
  }
  for (const Member& member : staffing.ready) {
    if (!processes_.contains(member.pid)) continue;
    if (!std::exchange(processes_[member.pid].was_ready, true)) false_starts_ = 0;
    lost_.erase(member.pid);
    awaited_.erase(member.pid);
  }
  if (staffing.has_had_a_lease) lost_.merge(std::exchange(awaited_, {}));
}

void ProcessPool::on_scheduler_gone() {
  wanted_ = 0;
  for (const auto& [pid, process] : processes_) {
    if (process.was_ready) awaited_.insert(pid);
  }
}

void ProcessPool::on_exit(int pid, std::optional<int> status) {
  const auto end = static_cast<ExitStatus>(status.value_or(static_cast<int>(ExitStatus::failed)));
  const bool was_sent_away = end == ExitStatus::done || end == ExitStatus::stopped;
  if (!processes_.at(pid).was_ready && !was_sent_away) ++false_starts_;
  processes_.erase(pid);
  lost_.erase(pid);
  awaited_.erase(pid);
}

std::vector<int> ProcessPool::vacancies() const {
  const std::int64_t missing = wanted_ - std::ssize(processes_) + std::ssize(lost_);
  if (missing <= 0 || has_given_up()) return {};
  std::set<int> taken;
  for (const auto& entry : processes_) taken.insert(entry.second.index);
  std::vector<int> indices;
  for (int index = 0; std::ssize(indices) < missing; ++index) {
    if (!taken.contains(index)) indices.push_back(index);
  }
  return indices;
}

}  // namespace troupe::scheduler

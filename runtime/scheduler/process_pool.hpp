#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "messages/events.hpp"

namespace troupe::scheduler {

/// A supervisor's decisions: which processes of one role to start, so that the job has as many as
/// its scheduler wants. A process that the scheduler has lost is replaced but left alone, as it may
/// only be frozen; if it comes back to a full job, the scheduler sends it away.
class ProcessPool {
 public:
  /// How many more processes than the job wants may fail in a row before they are ready.
  static constexpr std::int64_t most_false_starts = 10;

  explicit ProcessPool(std::string role = worker_role) : role_(std::move(role)) {}

  void on(const events::Staffing& staffing) {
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

  /// Nothing is started until a scheduler asks again.
  void on_scheduler_gone() {
    wanted_ = 0;
    for (const auto& [pid, process] : processes_) {
      if (process.was_ready) awaited_.insert(pid);
    }
  }

  void on_start(int pid, int index) { processes_[pid] = {index}; }
  /// `status` is empty if a signal ended it.
  void on_exit(int pid, std::optional<int> status) {
    const auto end = static_cast<ExitStatus>(status.value_or(static_cast<int>(ExitStatus::failed)));
    const bool was_sent_away = end == ExitStatus::done || end == ExitStatus::stopped;
    if (!processes_.at(pid).was_ready && !was_sent_away) ++false_starts_;
    processes_.erase(pid);
    lost_.erase(pid);
    awaited_.erase(pid);
  }

  /// A local index for each process to start.
  std::vector<int> vacancies() const {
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

  /// Whether processes keep failing before they are ready, so that no more are started.
  bool has_given_up() const { return wanted_ > 0 && false_starts_ >= wanted_ + most_false_starts; }
  void try_again() { false_starts_ = 0; }
  bool wants_none() const { return wanted_ == 0; }
  /// Whether it has been ready, and has not been lost since.
  bool is_member(int pid) const { return processes_.at(pid).was_ready && !lost_.contains(pid); }

 private:
  struct Process {
    int index = 0;
    bool was_ready = false;
  };

  std::string role_;
  std::int64_t wanted_ = 0;
  std::int64_t false_starts_ = 0;
  std::map<int, Process> processes_;  ///< by pid
  std::set<int> lost_;
  std::set<int> awaited_;  ///< members of an earlier scheduler, which this one has yet to hear from
};

/// A supervisor's pools, by role.
struct ProcessPools : std::map<std::string, ProcessPool> {
  void staff(const events::Staffing& staffing) {
    for (const auto& entry : staffing.wanted) try_emplace(entry.first, entry.first);
    for (auto& entry : *this) entry.second.on(staffing);
  }
  /// Nothing more is started until the next `staff`.
  void pause() {
    for (auto& entry : *this) entry.second.on_scheduler_gone();
  }
  void try_again() {
    for (auto& entry : *this) entry.second.try_again();
  }
};

}  // namespace troupe::scheduler

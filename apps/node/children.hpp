#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/node/roles.hpp"
#include "messages/text.hpp"
#include "runtime/os/child.hpp"
#include "runtime/os/host.hpp"
#include "runtime/scheduler/process_pool.hpp"
#include "runtime/scheduler/report/log.hpp"

namespace troupe::apps {

/// The processes that one supervisor keeps for one job. They die with it, and with the
/// thread that calls `fill`.
class Children {
 public:
  struct Recipe {
    std::string scheduler;
    std::string key;
    Placement placement;  ///< but for the local index
    os::Path logs;
    os::Path temporary_folder;
  };

  scheduler::ProcessPools& pools() { return pools_; }
  void fill(const Recipe& recipe) {
    const Placement& placement = recipe.placement;
    for (auto& [role, pool] : pools_) {
      for (const int index : pool.vacancies()) {
        const os::Path log = recipe.logs / concat(role, '-', index, ".log");
        const os::OutputFile output = report::open_log(log);
        const os::ChildOptions options{
            .program = os::own_program(),
            .arguments = {"--role=" + role, "--scheduler=" + recipe.scheduler,
                          "--key=" + recipe.key, "--digest=" + placement.job_digest,
                          concat("--local-index=", index),
                          concat("--agent-index=", placement.agent),
                          concat("--launcher-rank=", placement.launcher_rank),
                          concat("--launcher-size=", placement.launcher_size),
                          concat("--gpu=", placement.gpu)},
            .output = output.descriptor(),
            .closes_the_rest = true,
            .temporary_folder = recipe.temporary_folder};
        auto process = std::make_unique<Process>(options, role, log);
        const int pid = process->child.pid();
        pool.on_start(pid, index);
        processes_[pid] = std::move(process);
      }
    }
  }

  /// Those that have ended, and are yet to be reaped.
  std::vector<int> ended() const {
    std::vector<int> pids;
    for (const auto& [pid, process] : processes_) {
      if (process->child.has_ended()) pids.push_back(pid);
    }
    return pids;
  }

  /// Says why, if processes keep failing as they start and no more will be.
  // The scheduler speaks of those that it knew. This speaks of those that never get so far.
  std::optional<std::string> reap(int pid) {
    const std::unique_ptr<Process> process = std::move(processes_.extract(pid).mapped());
    scheduler::ProcessPool& pool = pools_.at(process->role);
    pool.on_exit(pid, process->child.exit_status());
    if (!pool.has_given_up()) return std::nullopt;
    return concat(process->role, "s keep failing as they start: pid ", pid, ' ',
                  process->child.fate(), "; see ", printable(process->log.stem().string()),
                  " in the run's logs");
  }

  bool is_empty() const { return processes_.empty(); }
  void signal_all(int signal) {
    for (const auto& entry : processes_) entry.second->child.signal(signal);
  }

 private:
  struct Process {
    Process(const os::ChildOptions& options, std::string role, os::Path log)
        : child(options), role(std::move(role)), log(std::move(log)) {}

    os::Child child;
    std::string role;
    os::Path log;
  };

  scheduler::ProcessPools pools_;
  std::map<int, std::unique_ptr<Process>> processes_;  ///< by pid
};

}  // namespace troupe::apps

#pragma once

#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>
#include <unistd.h>

#include "apps/node/roles.hpp"
#include "apps/node/scheduler_pipe.hpp"
#include "messages/agents.hpp"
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
    const ScriptCommand* script = nullptr;  ///< in place of this program
    bool shows_output = false;              ///< of a script
  };

  scheduler::ProcessPools& pools() { return pools_; }

  /// The first worker is then no child, but the parent process, which reads its arguments there.
  void adopt_parent(os::Descriptor pipe) { to_parent_ = std::move(pipe); }
  void fill(const Recipe& recipe) {
    const Placement& placement = recipe.placement;
    for (auto& [role, pool] : pools_) {
      for (const int index : pool.vacancies()) {
        const os::Path log = recipe.logs / concat(role, '-', index, ".log");
        const std::vector<std::string> arguments = {
            "--role=" + role,
            "--scheduler=" + recipe.scheduler,
            "--key=" + recipe.key,
            "--digest=" + placement.job_digest,
            concat("--local-index=", index),
            concat("--agent-index=", placement.agent),
            concat("--launcher-rank=", placement.launcher_rank),
            concat("--launcher-size=", placement.launcher_size),
            concat("--gpu=", placement.gpu)};
        if (to_parent_.number() >= 0) {
          write_line(std::exchange(to_parent_, {}).number(),
                     nlohmann::json{{"arguments", arguments}, {"log", log}}.dump());
          pool.on_start(::getppid(), index);
        } else if (!recipe.script || !recipe.script->words.empty()) {
          pool.on_start(start(recipe, role, log, arguments), index);
        }
      }
    }
  }

  /// Runs a script for the code after its loop, where the run has no step left.
  void start_alone(const Recipe& recipe) {
    pools_[worker_role].on_start(start(recipe, worker_role, recipe.logs / "worker-0.log", {}), 0);
  }

  /// Kills those that are still starting or have been lost.
  void keep_only_members() {
    std::erase_if(processes_, [this](const auto& entry) {
      return !pools_.at(entry.second->role).is_member(entry.first);
    });
  }

  /// A script that ends then may have run the code after its loop.
  bool is_job_ending() const {
    return pools_.contains(worker_role) && pools_.at(worker_role).wants_none();
  }

  // Of one that has ended.
  std::optional<int> status_of(int pid) const { return processes_.at(pid)->child.exit_status(); }
  /// With Python's last traceback, if its log ends in one.
  std::string fate_of(int pid) const {
    const Process& process = *processes_.at(pid);
    std::ostringstream log;
    log << std::ifstream(process.log).rdbuf();
    const std::size_t start = status_of(pid) == 1
                                  ? log.view().rfind("Traceback (most recent call last)")
                                  : std::string::npos;
    return concat("pid ", pid, ' ', process.child.fate(), "; see ", printable(process.log.string()),
                  start == std::string::npos ? "" : concat('\n', log.view().substr(start)));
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

  int start(const Recipe& recipe, const std::string& role, const os::Path& log,
            const std::vector<std::string>& arguments) {
    const os::OutputFile output = report::open_log(log);
    os::ChildOptions options{.program = os::own_program(),
                             .arguments = arguments,
                             .output = output.descriptor(),
                             .closes_the_rest = true,
                             .temporary_folder = recipe.temporary_folder,
                             .keeps_standard_output = recipe.shows_output};
    if (const ScriptCommand* script = recipe.script) {
      options.program = script->words.front();
      options.arguments.assign(script->words.begin() + 1, script->words.end());
      options.folder = script->folder;
      options.variables = script->variables;
      options.variables.push_back("TROUPE_MEMBER=" + nlohmann::json(arguments).dump());
    }
    auto process = std::make_unique<Process>(options, role, log);
    const int pid = process->child.pid();
    processes_[pid] = std::move(process);
    return pid;
  }

  os::Descriptor to_parent_;
  scheduler::ProcessPools pools_;
  std::map<int, std::unique_ptr<Process>> processes_;  ///< by pid
};

}  // namespace troupe::apps

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/node/roles.hpp"
#include "runtime/os/child.hpp"
#include "runtime/scheduler/process_pool.hpp"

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
  void fill(const Recipe& recipe);

  /// Those that have ended, and are yet to be reaped.
  std::vector<int> ended() const;
  /// Says why, if processes keep failing as they start and no more will be.
  std::optional<std::string> reap(int pid);

  bool is_empty() const { return processes_.empty(); }
  void signal_all(int signal);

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

#pragma once

// A worker in a process that is a script's. This header needs neither CAF nor LibTorch.

#include <atomic>
#include <csignal>
#include <functional>
#include <map>

#include "apps/node/roles.hpp"

namespace troupe::apps {

/// While it lives, signals that stop a job do so, in a process that has threads already.
class ScriptSignals {
 public:
  /// With a `supervisor` they go to that process, and otherwise to this one's worker.
  explicit ScriptSignals(int supervisor);
  ScriptSignals(const ScriptSignals&) = delete;
  ScriptSignals& operator=(const ScriptSignals&) = delete;
  ~ScriptSignals();

 private:
  std::map<int, struct sigaction> earlier_;
};

/// Runs `cluster-node`'s part with these arguments on other threads, and gives `on_end` its status
/// there. `host` must last as long as the process.
void start_member(std::vector<std::string> words, const MemberHost& host,
                  std::function<void(ExitStatus)> on_end);

}  // namespace troupe::apps

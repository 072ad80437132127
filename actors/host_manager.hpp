#pragma once

#include <functional>
#include <string>
#include <vector>

#include "actors/interfaces.hpp"

namespace troupe::actors {

struct HostManagerSetup {
  std::vector<std::string> hosts;
  init_supervisor job;  ///< but for what differs by host
  scheduler_actor scheduler;
  // Neither may block.
  /// Has another thread look for that host's agent, and send an `agent_found` with its handle.
  std::function<void(const host_manager_actor&, int host)> find_agent;
  std::function<void(events::Event)> publish;
  /// Optional: told of a script that has failed after its job had ended.
  std::function<void(const std::string&)> on_late_failure;
};

/// The actor quits after a `supervisor_end`, once the hosts have cleaned up or had their time to.
host_manager_actor spawn_host_manager(caf::actor_system& system, const HostManagerSetup& setup);

}  // namespace troupe::actors

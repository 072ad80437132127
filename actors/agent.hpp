#pragma once

#include <functional>
#include <variant>

#include <caf/fwd.hpp>

#include "actors/interfaces.hpp"

namespace troupe::actors {

/// The name to spawn a supervisor by, with the arguments (init_supervisor, host_manager_actor).
inline constexpr const char* supervisor_type_name = "supervisor";

/// A supervisor's connection to its scheduler has closed, and the actor has quit.
struct Orphaned {};

/// What a supervisor asks of its process, which alone may start others. That answers with
/// `supervisor_report`s, and ends the actor with an exit message when it has no more.
struct SupervisorRequest {
  supervisor_actor from;
  std::variant<init_supervisor, supervisor_staffing, supervisor_end, Orphaned> what;
};

/// `post` must not block.
void register_supervisor_type(caf::actor_system_config& config,
                              std::function<void(SupervisorRequest)> post);

agent_actor spawn_agent(caf::actor_system& system, agent_info info);

}  // namespace troupe::actors

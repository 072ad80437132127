#pragma once

#include <functional>
#include <variant>

#include <caf/fwd.hpp>

#include "actors/interfaces.hpp"

namespace troupe::actors {

/// The name to spawn a supervisor by, with the arguments (init_supervisor, host_manager_actor).
inline constexpr const char* supervisor_type_name = "supervisor";

/// Each end speaks at least once a second, so a shorter lease cannot be held against it.
inline std::chrono::duration<double> lease_of(const init_supervisor& job) {
  return std::chrono::duration<double>(std::max(3.0, job.lease_seconds));
}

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

}  // namespace troupe::actors

#pragma once

#include <caf/fwd.hpp>

namespace troupe::actors {

/// The name to spawn a stage by, with the arguments (init_stage, worker_actor, device_actor).
inline constexpr const char* stage_type_name = "stage";

void register_stage_type(caf::actor_system_config& config);

}  // namespace troupe::actors

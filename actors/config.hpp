#pragma once

#include <caf/actor_system_config.hpp>
#include <caf/fwd.hpp>

#include "actors/interfaces.hpp"

namespace troupe::actors {

/// The name to spawn a stage by, with the arguments (init_stage, worker_actor, device_actor).
inline constexpr const char* stage_type_name = "stage";

void register_stage_type(caf::actor_system_config& config);

/// An actor system's settings, with our message and actor types, but no network.
class Config : public caf::actor_system_config {
 public:
  Config() {
    add_message_types<caf::id_block::troupe>();
    register_stage_type(*this);
    // Work stealing spins while it waits, on cores that training needs.
    set("scheduler.policy", caf::atom("sharing"));
    // No handler blocks or computes.
    set("scheduler.max-threads", 1);
  }
};

}  // namespace troupe::actors

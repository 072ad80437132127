#pragma once

#include <caf/actor_system_config.hpp>

namespace troupe::actors {

/// An actor system's settings, with our message and actor types, but no network.
class Config : public caf::actor_system_config {
 public:
  Config();
};

}  // namespace troupe::actors

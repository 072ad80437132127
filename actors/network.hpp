#pragma once

// The one module that opens and accepts control connections.

#include <chrono>
#include <functional>
#include <string>

#include "actors/config.hpp"
#include "actors/endpoint.hpp"
#include "actors/interfaces.hpp"

namespace troupe::actors {

class NetworkConfig : public Config {
 public:
  NetworkConfig();
};

/// Returns where it listens, as port 0 takes a free one. Throws `InputError`.
Endpoint listen(caf::actor_system& system, const scheduler_actor& scheduler, Endpoint endpoint);

/// Blocks, and tries again until `patience` has passed. `log` hears once that it has to wait.
/// Throws `PeerError`.
scheduler_actor connect(caf::actor_system& system, const Endpoint& endpoint,
                        std::chrono::duration<double> patience,
                        const std::function<void(const std::string&)>& log);

}  // namespace troupe::actors

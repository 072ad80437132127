#pragma once

// Where this process stands in its job, for models and data sources to ask. Any thread may.

#include <functional>
#include <map>
#include <string>

#include "messages/protocol.hpp"

namespace troupe::cluster {

/// With no cluster, a process is worker 0 of 1. In one, it is a spare until it has a rank. A place
/// lasts for a generation, so ask for it when it is needed.
struct Place {
  std::string role = worker_role;
  int rank = 0;         ///< within its role
  int global_rank = 0;  ///< workers come first, then the other roles by name
  std::map<std::string, int> counts = {{worker_role, 1}};

  int count_of(const std::string& of_role) const {
    return counts.contains(of_role) ? counts.at(of_role) : 0;
  }
  int size() const;
  /// Throws `std::invalid_argument` in a process that does not train.
  int trainer_rank() const;
};

Place own_place();

/// Returns once every process of this one's role has called it. A spare, or a process with no
/// cluster, waits for nobody. Throws `PeerError` if the generation ends first.
void wait_at_role_barrier();

/// For the runtime, which keeps the above up to date.
namespace updates {

/// `send` takes word of a barrier to the scheduler.
void join(std::function<void(const barrier_reached&)> send);
void take_place(const worker_accepted& place);
void lose_place();
void pass(const barrier_passed& barrier);

}  // namespace updates
}  // namespace troupe::cluster

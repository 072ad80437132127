#pragma once

// Where this process stands in its job, for models and data sources to ask. Any thread may.

#include <functional>

#include "include/troupe/place.hpp"
#include "messages/protocol.hpp"

namespace troupe::cluster {

using troupe::Place;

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

#pragma once

// The ways in which a worker takes steps against tables. The workshop must outlive each, and its
// stop must have been requested by the time that one ends.

#include "runtime/trainers/workshop.hpp"

namespace troupe::trainers {

class Switchboard;

/// Threads that each take whole steps: `hogwild`, the modes `async`, `half_async` and `geo`, and
/// the first stage of `offload` and of `hetero_pipeline`.
std::unique_ptr<Routine> make_free_running(const Workshop& shop, net::Door& door);

/// The mode `sync`.
std::unique_ptr<Routine> make_lockstep(const Workshop& shop);

std::unique_ptr<Routine> make_device_cache(const Workshop& shop);

/// The service of `offload`, or a later stage of `hetero_pipeline`.
std::unique_ptr<Routine> make_station(const Workshop& shop, Switchboard& switchboard);

}  // namespace troupe::trainers

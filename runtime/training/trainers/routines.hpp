#pragma once

// The ways in which a worker takes steps against tables. The context must outlive each, and its
// stop must have been requested by the time that one ends.

#include "runtime/training/trainers/table_context.hpp"

namespace troupe::training {

class RelayListener;

/// Threads that each take whole steps: `hogwild`, the modes `async`, `half_async` and `geo`, and
/// the first stage of `offload` and of `hetero_pipeline`.
std::unique_ptr<Routine> make_free_running(const TableContext& context, net::Gateway& gateway);

/// The mode `sync`.
std::unique_ptr<Routine> make_lockstep(const TableContext& context);

std::unique_ptr<Routine> make_device_cache(const TableContext& context);

/// The service of `offload`, or a later stage of `hetero_pipeline`.
std::unique_ptr<Routine> make_stage_server(const TableContext& context, RelayListener& listener);

}  // namespace troupe::training

#pragma once

#include <cstdint>

#include "messages/plan.hpp"

namespace troupe::plan {

// Bounds on the memory that saving takes.

/// Of a stage's replicas, where each has all state. More would only make more, and smaller, files.
inline constexpr int most_writers = 8;

/// How much of a checkpoint a worker copies aside before it waits for that to be written.
constexpr std::int64_t staging_bytes(const Partition& partition) {
  return partition.ranges > 1 ? 32 << 20 : 512 << 20;
}

}  // namespace troupe::plan

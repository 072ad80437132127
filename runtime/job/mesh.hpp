#pragma once

#include "runtime/job/job.hpp"

namespace troupe::job {

/// The mesh of as many whole replicas as these workers make.
inline Mesh mesh_of(const Cluster& cluster, std::int64_t workers) {
  return {static_cast<int>(workers / (cluster.stages * cluster.shards)),
          static_cast<int>(cluster.stages), static_cast<int>(cluster.shards)};
}

}  // namespace troupe::job

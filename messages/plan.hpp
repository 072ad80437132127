#pragma once

// The parts of a plan that travel in messages. `runtime/plan` computes them.

#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "messages/ids.hpp"

namespace troupe {

/// The role of the processes that train.
inline constexpr const char* worker_role = "worker";

/// What a process says of itself when it registers.
struct Member {
  MemberId id = 0;
  std::string role;
  std::string host;
  std::int32_t local_index = 0;  ///< orders the members of one host
  std::int32_t pid = 0;
  std::int32_t cores = 1;  ///< that it may use
  std::int32_t gpus = 0;   ///< that it can see
};

/// A member's row in the rank table.
struct RankedMember {
  Member member;
  std::int32_t rank = 0;  ///< within its role
  std::int32_t global_rank = 0;
  std::int32_t local_rank = 0;   ///< among the members of its role on its host
  std::int32_t local_count = 1;  ///< how many those are
};

/// A worker's place in the mesh.
struct Coordinate {
  std::int32_t replica = 0;
  std::int32_t stage = 0;
  std::int32_t shard = 0;
};

/// The grid of workers. Shards vary fastest, as they talk most and so should share a host.
struct Mesh {
  std::int32_t replicas = 1;
  std::int32_t stages = 1;
  std::int32_t shards = 1;

  std::int32_t size() const { return replicas * stages * shards; }
  std::int32_t rank_at(Coordinate at) const {
    return (at.replica * stages + at.stage) * shards + at.shard;
  }
  Coordinate coordinate_of(std::int32_t rank) const {
    return {rank / (stages * shards), rank / shards % stages, rank % shards};
  }
};

/// An entry of the `net_map`: a run of layers, and the worker of this replica that holds it.
struct Chunk {
  std::int32_t first_layer = 0;
  std::int32_t layers = 0;
  std::int32_t stage = 0;
  std::int32_t rank = 0;
};

/// What a worker needs to know of its generation's plan.
struct WorkerPlan {
  std::int32_t rank = 0;
  Mesh mesh;
  std::vector<Chunk> net_map;  ///< in model order
  std::int64_t micro_batch = 1;
  std::int32_t threads = 1;
  std::int32_t gpu = -1;    ///< the ordinal, or -1 for a CPU slot
  bool shares_gpu = false;  ///< with another worker
  bool spare_core = false;  ///< its host has cores that no worker computes on

  Coordinate coordinate() const { return mesh.coordinate_of(rank); }
};

enum class GroupUse : std::uint8_t {
  job,       ///< every worker: the vote
  replicas,  ///< the holders of one set of parameters, once for each ring: weights and gradients
  shards,    ///< the workers that share sharded layers
};

/// A group of workers, whose ranks are `first`, `first + stride` and so on.
struct GroupPlan {
  std::int32_t index = 0;  ///< groups are connected in this order on all ranks
  GroupUse use = GroupUse::job;
  std::int32_t first = 0;
  std::int32_t stride = 1;
  std::int32_t size = 1;
  std::string comm_id;
};

/// A place in an indexed source: how many samples of an epoch's order have been used.
struct Cursor {
  std::int64_t epoch = 1;
  std::int64_t offset = 0;

  auto operator<=>(const Cursor&) const = default;
};

/// One line of a schedule.
struct Instruction {
  enum class Kind : std::uint8_t { forward, backward };

  Kind kind = Kind::forward;
  std::int32_t micro_batch = 0;  ///< its number in the global batch

  bool operator==(const Instruction&) const = default;
};

using Instructions = std::vector<Instruction>;

}  // namespace troupe

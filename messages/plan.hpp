#pragma once

// The parts of a plan that travel in messages. `runtime/plan` computes them.

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "messages/ids.hpp"

namespace troupe {

/// The role of the processes that train.
inline constexpr const char* worker_role = "worker";
/// How a worker is listed while it has no place in the mesh.
inline constexpr const char* spare_role = "spare";

/// The role of the processes that read and batch for them.
inline constexpr const char* sampler_role = "sampler";
/// The role of the processes that hold shards of tables.
inline constexpr const char* server_role = "server";

/// Whether a process of that role opens the job's data.
inline bool reads_data(const std::string& role) {
  return role == worker_role || role == sampler_role;
}

/// Numbers of processes, by role.
using Headcounts = std::map<std::string, std::int64_t>;

inline std::int64_t count_of(const Headcounts& counts, const std::string& role) {
  const auto found = counts.find(role);
  return found == counts.end() ? 0 : found->second;
}

/// Where a process runs, and how it was started.
struct Site {
  std::uint64_t machine = 0;      ///< tells hosts apart that have one name
  std::string address;            ///< its own end of its control connection
  std::string scheduler_address;  ///< and the other, as it sees that
  std::uint16_t port = 0;         ///< where it serves other members, if it does
  std::uint64_t core_set = 0;     ///< equal where two processes may use the same cores
  std::int32_t gpu = -1;          ///< the one that its launcher chose, if any
  std::int32_t agent = -1;        ///< its place in `cluster.hosts`, if an agent started it
  std::int32_t launcher_rank = -1;
  std::int32_t launcher_size = 0;
  std::int64_t memory_bytes = 0;  ///< of its host, or its control group; 0 if that is not known
  bool shares_memory = true;      ///< false under a control group, which may be its alone
};

using HostKey = std::pair<std::string, std::uint64_t>;

struct Gpu {
  std::string uuid;  ///< the same in every process, whatever its ordinal is there
  std::string model;
  std::int64_t memory_bytes = 0;
};

/// What a process says of itself when it registers.
struct Member {
  MemberId id = 0;
  std::string role;
  std::string host;
  std::int32_t local_index = 0;  ///< orders the members of one host
  std::int32_t pid = 0;
  std::int32_t cores = 1;  ///< that it may use
  std::vector<Gpu> gpus;   ///< that it can use, by ordinal
  Site site;

  /// Equal for the members of one host.
  HostKey host_key() const { return {host, site.machine}; }
};

/// A member's row in the rank table.
struct RankedMember {
  Member member;
  std::int32_t rank = 0;  ///< within its role
  std::int32_t global_rank = 0;
  std::int32_t local_rank = 0;   ///< among the members of its role on its host
  std::int32_t local_count = 1;  ///< how many those are
};

/// The ranks from `first_rank` up to the next run's fill one host after another. A cluster of equal
/// hosts is a single run, so what a worker is told does not grow with the job.
struct HostRun {
  std::int32_t first_rank = 0;
  std::int32_t first_host = 0;  ///< a number that names it
  std::int32_t ranks_per_host = 1;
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
  std::int64_t first_use = 0;  ///< how many parameters the layers before it use, ties each time
};

struct TiedParameter {
  std::string name;
  std::vector<std::int32_t> users;  ///< the stage of each layer that uses it, in model order
};

/// Parameters of which several stages hold a copy.
struct Tie {
  std::vector<std::int32_t> stages;
  std::vector<TiedParameter> parameters;
};

/// The order in which the stages of a pipeline work through their micro-batches.
enum class Schedule : std::uint8_t { gpipe, one_forward_one_backward, interleaved, zero_bubble };

inline constexpr std::array schedule_names = {"gpipe", "1f1b", "interleaved", "zero_bubble"};

/// How `offload` and `hetero_pipeline` divide the ranks, in order, and the layers among stages.
struct Split {
  std::vector<std::int32_t> workers;  ///< by stage; empty if the model is whole
  std::vector<std::int32_t> layers;   ///< by chunk; the stages take them in turn

  std::int32_t first_rank_of(std::int32_t stage) const {
    return stage == 0 ? 0 : first_rank_of(stage - 1) + workers[stage - 1];
  }
  std::int32_t stage_of(std::int32_t rank) const {
    std::int32_t stage = 0;
    while (stage + 1 < std::ssize(workers) && first_rank_of(stage + 1) <= rank) ++stage;
    return stage;
  }
};

/// How the replicas of each stage hold its state. docs/partition.md has the design.
struct Partition {
  std::int32_t ranges = 0;  ///< one for each replica, or 1 that all have; 0 if it is not in ranges
  bool gathers = false;     ///< weights are whole only while their layer runs
  std::int32_t parity_groups =
      0;  ///< among each stage's replicas, or the ranks of the only replica
};

/// What a worker needs to know of its generation's plan.
struct WorkerPlan {
  std::int32_t rank = 0;
  Mesh mesh;
  std::vector<Chunk> net_map;  ///< in model order; the stages take them in turn
  std::vector<Tie> ties;
  Schedule schedule = Schedule::one_forward_one_backward;
  std::int64_t micro_batch = 1;
  std::int32_t threads = 1;
  std::int32_t gpu = -1;    ///< the ordinal, or -1 for a CPU slot
  bool shares_gpu = false;  ///< some two workers of the job do
  bool spare_core = false;  ///< its host has cores that no worker computes on
  std::int64_t uses = 0;    ///< of parameters by all layers, counted as for `Chunk::first_use`
  Split split;
  bool cuts_evenly = false;  ///< see `plan::Deal`
  Partition partition;
  bool steps_alone = false;  ///< each replica does, and they exchange their weights' changes

  /// How many workers read the data, and take steps of their own if the trainer deals those out.
  std::int32_t readers() const {
    return split.workers.empty() ? mesh.replicas : split.workers.front();
  }
  /// Where a rank is shown to be.
  Coordinate place_of(std::int32_t of_rank) const {
    if (split.workers.empty()) return mesh.coordinate_of(of_rank);
    const std::int32_t stage = split.stage_of(of_rank);
    return {of_rank - split.first_rank_of(stage), stage};
  }

  bool holds_the_layers_of(const WorkerPlan& other) const {
    return coordinate().stage == other.coordinate().stage &&
           coordinate().shard == other.coordinate().shard &&
           std::ranges::equal(net_map, other.net_map, {}, &Chunk::layers, &Chunk::layers);
  }
  Coordinate coordinate() const { return mesh.coordinate_of(rank); }

  int chunk_of(int layer) const {
    return static_cast<int>(std::ranges::upper_bound(net_map, layer, {}, &Chunk::first_layer) -
                            net_map.begin()) -
           1;
  }

  /// Null unless several stages hold that parameter.
  const TiedParameter* find_tied(const std::string& name) const {
    for (const Tie& tie : ties) {
      for (const TiedParameter& parameter : tie.parameters) {
        if (parameter.name == name) return &parameter;
      }
    }
    return nullptr;
  }
};

enum class GroupUse : std::uint8_t {
  job,       ///< every worker: the vote, unless replicas step alone
  replicas,  ///< the holders of one set of parameters, once for each ring: weights and gradients
  shards,    ///< the workers that share sharded layers
  link,      ///< the holders of a chunk and of the next: outputs one way, gradients the other
  targets,   ///< the first stage and the last
  tie,       ///< the stages of a `Tie`
  parity,    ///< the ranks that keep parity of each other's state
  voters,    ///< the workers of one replica that steps alone
};

/// A group of workers, described by how it lies in the mesh around any of its members.
struct GroupPlan {
  std::int64_t index = 0;  ///< groups are connected in this order on all ranks
  GroupUse use = GroupUse::job;
  std::int32_t number =
      0;  ///< of the ring, the earlier chunk or the tie; of parity groups, how many
  std::int32_t first = 0;            ///< the rank that creates its id
  std::vector<std::int32_t> stages;  ///< for a group within a pipeline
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
  enum class Kind : std::uint8_t {
    forward,
    backward,
    backward_inputs,   ///< the half of a backward pass that the stage before waits for
    backward_weights,  ///< the other half
    flush,             ///< wait until all that was sent has been received
    // With a partition, for a micro-batch that the batch lacks: serve the replicas that have one.
    idle_forward,
    idle_backward,
  };

  Kind kind = Kind::forward;
  std::int32_t micro_batch = 0;  ///< its number in the global batch
  std::int32_t chunk = 0;        ///< its place in the `net_map`

  bool operator==(const Instruction&) const = default;
};

using Instructions = std::vector<Instruction>;

}  // namespace troupe

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/plan.hpp"

namespace troupe::job {

enum class Transport { automatic, shm, gloo, nccl };

enum class Balance { time, parameters };
enum class Partitioned { none, optimizer, parameters };

/// A stage of the trainer `hetero_pipeline`.
struct Stage {
  std::int64_t workers = 1;
  std::string device = "auto";
};

struct Cluster {
  std::int64_t workers = 1;
  std::optional<std::int64_t> cpu_workers;  ///< `workers` by default, on a host with no GPU
  std::int64_t stages = 1;
  Schedule schedule = Schedule::one_forward_one_backward;
  std::optional<std::int64_t> chunks;
  std::vector<std::int64_t> net_map;  ///< how many layers each chunk has
  Balance balance = Balance::time;
  bool recompute = false;
  std::int64_t shards = 1;
  Partitioned partition = Partitioned::none;
  bool parity = false;
  std::optional<std::int64_t> threads;
  std::vector<std::string> device = {"auto"};  ///< one kind, or an entry per worker
  Transport transport = Transport::automatic;
  std::int64_t rings = 1;
  std::optional<std::int64_t> bucket_bytes;
  bool check_collectives = false;
  double lease = 10;
  double timeout = 600;
  std::int64_t spares = 0;
  std::int64_t max_restarts = 10;
  std::vector<std::string> hosts;  ///< their agents, as HOST:PORT
  std::int64_t samplers = 0;
  std::string interface;
  bool encrypt = true;
  std::vector<std::int64_t> ports;          ///< the first and the last; empty for any
  std::int64_t servers = 0;                 ///< the job's own
  std::vector<std::string> shared_servers;  ///< in their place, as HOST:PORT
  std::string group;                        ///< the job's name on those
  std::vector<Stage> stage;
  std::map<std::string, std::int64_t> roles;  ///< how many processes each registered role has

  std::int64_t replica_size() const { return stages * shards; }
  /// Whether the state lies in ranges. Parity needs that, even if each replica has the only range.
  bool has_ranges() const {
    return partition != Partitioned::none || (parity && replica_size() > 1);
  }
  /// How many processes of each role that does not train it wants. None are listed as 0.
  Headcounts helpers() const;
};

/// The mesh of as many whole replicas as these workers make.
inline Mesh mesh_of(const Cluster& cluster, std::int64_t workers) {
  return {static_cast<int>(workers / cluster.replica_size()), static_cast<int>(cluster.stages),
          static_cast<int>(cluster.shards)};
}

}  // namespace troupe::job

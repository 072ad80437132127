#pragma once

// The one header through which actors reach tensors. It needs neither CAF nor LibTorch.

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "messages/protocol.hpp"
#include "runtime/comm/rendezvous.hpp"
#include "runtime/job/job.hpp"
#include "runtime/worker/activity_board.hpp"
#include "runtime/worker/shape_table.hpp"

namespace troupe::worker {

/// What a generation's groups are connected with.
struct Connection {
  std::vector<GroupPlan> groups;  ///< the job's own first
  std::vector<HostRun> hosts;
  std::string address;  ///< where other hosts reach this one; empty if there are none
  std::shared_ptr<comm::Rendezvous> rendezvous;
  std::stop_token stop;  ///< interrupts every wait on a peer from then on
  std::function<void(const std::string&)> notice;
  std::shared_ptr<ShapeTable> shapes;  ///< what other stages have defined
  std::function<void(ShapeUse, ShapeDefinition)> define_shapes;
  std::shared_ptr<ActivityBoard> activity;            ///< where waits for another stage are shown
  std::function<void(std::vector<Reading>)> observe;  ///< any thread may call it
};

/// The global batch of one step.
struct Batch {
  Step step = 0;
  std::uint64_t seed = 0;
  Cursor cursor;
};

struct Update {
  double gradient_divisor = 1;         ///< the count, and clipping
  std::vector<double> learning_rates;  ///< by parameter group
};

/// This rank's part of an evaluation.
struct Evaluation {
  std::int64_t samples = 0;
  std::vector<Total> totals;
};

/// A copy of all state among the replicas of a stage.
struct Transfer {
  int source_replica = 0;
  int holders = 1;               ///< how many replicas have the state already
  Origin origin = Origin::peer;  ///< this worker's own
};

/// A worker's share of the state at one step.
class Snapshot {
 public:
  virtual ~Snapshot() = default;
  /// Makes `folder` if need be, and writes and syncs a file there. Any thread may call it, while
  /// training goes on. Throws if it cannot, or if a weight is NaN or infinite.
  virtual CheckpointPart write(const std::filesystem::path& folder) = 0;
};

enum class Afterwards { trains_on, rests };

/// The model, its state and its groups on one device. One thread makes every call. A call that
/// waits for a peer throws `PeerError` if that peer fails, at the deadline, or on a stop.
///
/// Only `restore`, `apply`, and `sync_weights` on a receiver can leave the state half changed.
class Engine {
 public:
  virtual ~Engine() = default;

  /// Forgets any earlier job, and does all that needs no rank, such as opening the data. Returns
  /// a few lines on what it has found, which are equal wherever the data and the weights are.
  virtual std::vector<std::string> prepare(const job::Job& job) = 0;
  /// Takes a place in the mesh. If it already holds that stage's and shard's layers it keeps them,
  /// with their state; else it builds them, with no values yet.
  virtual void load(const WorkerPlan& plan) = 0;
  /// Takes all state from a checkpoint's folder, or with none takes the initial state.
  virtual void restore(const std::filesystem::path& checkpoint) = 0;
  virtual std::string create_comm_id() = 0;
  virtual void connect(const Connection& connection) = 0;
  /// Leaves the groups, if it has any, and returns once no operation is in flight. It keeps the
  /// state and any finished gradients, so `apply` can follow.
  virtual void disconnect() = 0;
  /// Copies weights, buffers and optimizer state to the replicas that have none. It writes to no
  /// holder's, except that replicas that step alone are first averaged.
  virtual void sync_weights(const Transfer& transfer) = 0;

  /// Runs a step's instructions. Gradients may still be on their way when it returns.
  virtual void compute_gradients(const Batch& batch, const Instructions& instructions) = 0;
  virtual void finish_reductions() = 0;
  /// A collective over the whole job. Whoever passes it knows that all ranks have entered it.
  virtual Vote vote() = 0;
  /// Steps the optimizer, waiting for no one. Until then a step has changed no state.
  virtual void apply(const Update& update) = 0;
  virtual void average_weights() = 0;
  /// The share of the time since `compute_gradients` began that went on peers.
  virtual double idle_share() const = 0;
  /// This rank's part of each of the step's losses, if the job names several.
  virtual std::vector<Total> losses() const { return {}; }

  virtual Evaluation evaluate(const Instructions& instructions) = 0;
  /// Every rank calls it, between steps, and between them they save each tensor once. Null if this
  /// one has no share. If it `rests` afterwards, the snapshot may refer to the state itself.
  virtual std::unique_ptr<Snapshot> snapshot(Afterwards afterwards) = 0;
};

}  // namespace troupe::worker

namespace troupe::cluster {
class BatchExchange;
}

namespace troupe::training {
/// The engine that runs on LibTorch.
std::unique_ptr<worker::Engine> make_engine(
    std::shared_ptr<cluster::BatchExchange> exchange = nullptr);
}  // namespace troupe::training

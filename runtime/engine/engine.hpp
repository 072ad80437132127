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
#include "runtime/engine/shape_table.hpp"
#include "runtime/job/job.hpp"

namespace troupe::engine {

struct LayerFacts {
  std::string name;
  std::map<std::string, std::int64_t> parameters;  ///< their sizes, by name
  double seconds = 0;  ///< of a forward and a backward pass; measured only if the job needs it
};

/// What the scheduler needs to know of a job's model and data.
struct JobFacts {
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  std::int64_t parameters = 0;
  std::vector<LayerFacts> layers;
};

/// What a generation's groups are connected with.
struct Connection {
  std::vector<GroupPlan> groups;  ///< the job's own first
  std::vector<std::int32_t> host_starts;
  std::shared_ptr<comm::Rendezvous> rendezvous;
  std::stop_token stop;  ///< interrupts every wait on a peer from then on
  std::function<void(const std::string&)> notice;
  std::shared_ptr<ShapeTable> shapes;  ///< what other stages have defined
  std::function<void(ShapeUse, ShapeDefinition)> define_shapes;
};

/// The global batch of one step.
struct Batch {
  Step step = 0;
  std::uint64_t seed = 0;
  Cursor cursor;
};

/// The result of the vote. Nothing in it has been divided yet.
struct Vote {
  double loss = 0;
  std::int64_t count = 0;
  bool finite = true;
  /// Of the gradients that this rank holds: the whole job's, unless replicas step on their own.
  double gradient_norm = 0;
  std::int64_t gradient_count = 0;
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

/// The model, its state and its groups on one device. One thread makes every call. A call that
/// waits for a peer throws `PeerError` if that peer fails, at the deadline, or on a stop.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual void load(const job::Job& job, const WorkerPlan& plan) = 0;
  virtual std::string create_comm_id() = 0;
  virtual void connect(const Connection& connection) = 0;
  /// Copies weights, buffers and optimizer state from one replica to all others.
  virtual void sync_weights(int source_replica) = 0;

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

  virtual Evaluation evaluate(const Instructions& instructions) = 0;
  /// Every rank of one replica calls it. The file is then synced, and has this stage's variables.
  virtual void save_model(const std::filesystem::path& file) = 0;
};

/// Opens the job's data and tries its model and weights on a few samples, a layer at a time.
/// Throws `InputError`, so that no worker need be started to find a mistake.
JobFacts inspect(const job::Job& job);

/// The engine that runs on LibTorch.
std::unique_ptr<Engine> make_engine();

}  // namespace troupe::engine

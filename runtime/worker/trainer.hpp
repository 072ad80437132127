#pragma once

// The one header through which actors reach tensors. It needs neither CAF nor LibTorch.

#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>
#include <stop_token>

#include "messages/protocol.hpp"
#include "runtime/comm/backend.hpp"
#include "runtime/worker/activity_board.hpp"
#include "runtime/worker/shape_table.hpp"

namespace troupe::worker {

/// The job itself has gone wrong, and would again on any other try.
class JobError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The servers no longer hold the job's state, so it must come from a checkpoint.
class TablesLost : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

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
  net::Gateway* gateway = nullptr;                    ///< the process's
};

/// This rank's part of an evaluation.
struct Evaluation {
  std::int64_t samples = 0;
  std::vector<Total> totals;
};

/// A checkpoint to be read. With no folder it stands for the initial state.
struct CheckpointFiles {
  std::filesystem::path folder;
  /// Optional: the parts are hollow but for their headers, and this fills in some bytes of one.
  std::function<void(const std::string& file, std::uint64_t begin, std::uint64_t end)> fetch;
};

/// A worker's share of the state at one step.
class Snapshot {
 public:
  virtual ~Snapshot() = default;
  /// Makes `folder` if need be, and writes and syncs a file there. Any thread may call it, while
  /// training goes on. Throws if it cannot, or if a weight is NaN or infinite.
  virtual CheckpointPart write(const std::filesystem::path& folder) = 0;

  /// Optional: hands `write` its tensors, and waits for it where they are many. The device's thread
  /// takes this out, and calls it next.
  std::function<void()> fill;
};

/// Where a trainer tells of the steps that it was granted. Any thread may call either.
struct StepListener {
  std::function<void(const StepReport&)> on_step;
  std::function<void(std::exception_ptr)> on_failure;  ///< of a thread of the trainer's own
};

/// One way of training a job: all that a device actor's thread drives. A generation begins with
/// `disconnect` and `freeze`, and goes through the calls up to `sync` in order. A call that waits
/// for a peer throws `PeerError` if that peer fails, at the deadline, or on a stop.
class Trainer {
 public:
  virtual ~Trainer() = default;

  /// Does all that needs no rank. Returns a few lines on what it has found, which are equal
  /// wherever the data and the weights are.
  virtual std::vector<std::string> prepare() = 0;
  /// Leaves the groups, if it has any, and returns once nothing is in flight.
  virtual void disconnect() = 0;
  /// Fills in the holding and the steps.
  virtual void freeze(state_report& report) = 0;
  virtual void enter(const init_train& order, const CheckpointFiles& checkpoint,
                     const std::stop_token& stop) = 0;
  virtual std::string create_comm_id() = 0;
  virtual void connect(const Connection& connection) = 0;
  virtual void sync(const weights_sync& order) = 0;

  /// The steps may still be running when it returns. The two calls below wait for them.
  virtual void run(const run_steps& order, const StepListener& listener) = 0;
  virtual Evaluation evaluate(const run_evaluation& order) = 0;
  /// Every rank calls it, and between them they save each tensor once. Null if this one has no
  /// share.
  virtual std::unique_ptr<Snapshot> snapshot(const checkpoint_start& order) = 0;
};

}  // namespace troupe::worker

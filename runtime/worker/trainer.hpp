#pragma once

#include <exception>

#include "messages/protocol.hpp"
#include "runtime/worker/engine.hpp"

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

/// Where a trainer tells of the steps that it was granted. Any thread may call either.
struct StepListener {
  std::function<void(const StepReport&)> on_step;
  std::function<void(std::exception_ptr)> on_failure;  ///< of a thread of the trainer's own
};

/// One way of training a job: all that a device actor's thread drives. A generation begins with
/// `disconnect` and `freeze`, and goes through the calls up to `sync` in order.
class Trainer {
 public:
  virtual ~Trainer() = default;

  /// As `Engine::prepare`.
  virtual std::vector<std::string> prepare() = 0;
  /// Returns once nothing is in flight.
  virtual void disconnect() = 0;
  /// Fills in the holding and the steps.
  virtual void freeze(state_report& report) = 0;
  virtual void enter(const init_train& order, const std::stop_token& stop) = 0;
  virtual std::string create_comm_id() = 0;
  virtual void connect(const Connection& connection) = 0;
  virtual void sync(const weights_sync& order) = 0;

  /// The steps may still be running when it returns. The two calls below wait for them.
  virtual void run(const run_steps& order, const StepListener& listener) = 0;
  virtual Evaluation evaluate(const run_evaluation& order) = 0;
  /// As `Engine::snapshot`.
  virtual std::unique_ptr<Snapshot> snapshot(const checkpoint_start& order) = 0;
};

}  // namespace troupe::worker

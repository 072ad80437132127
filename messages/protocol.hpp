#pragma once

// Every message between actors. All after registration carry their generation, and a stale one is
// dropped. Tensors never travel here.

#include <cstdint>
#include <string>
#include <vector>

#include "messages/errors.hpp"
#include "messages/ids.hpp"
#include "messages/plan.hpp"

namespace troupe {

// -- Register -------------------------------------------------------------------------------------

/// Worker to scheduler. Answered once all expected members are in.
struct worker_reg {
  Member member;
  std::string group;  ///< which of a scheduler's jobs; empty for its only one
  std::string version;
  std::string job_digest;  ///< empty to join whatever job the scheduler runs
};

struct worker_accepted {
  Generation generation = 0;
  RankedMember row;
  double lease_seconds = 0;
  double timeout_seconds = 0;
};

struct worker_refused {
  std::string reason;
};

/// Worker to scheduler, which echoes it. Renews the lease.
struct heartbeat {
  MemberId member = 0;
};

/// Any member may ask for the other rows of the rank table.
struct ranks_get {};

struct ranks {
  Generation generation = 0;
  std::vector<RankedMember> rows;  ///< by global rank; empty until all have registered
};

// -- Set up ---------------------------------------------------------------------------------------

/// Scheduler to worker, and on to its device: build the model and open the data.
struct init_train {
  Generation generation = 0;
  std::string job;  ///< as TOML, with defaults filled in and absolute paths
  WorkerPlan plan;
  Step last_step = 0;
};

/// The argument of a stage actor's remote spawn.
struct init_stage {
  Generation generation = 0;
  WorkerPlan plan;
  std::int64_t batch = 0;
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
};

/// Stage to its worker, which supervises it from then on.
struct stage_started {
  Generation generation = 0;
};

/// Scheduler to stage, with the handle of a stage that it exchanges tensors with.
struct stage_peer {
  Generation generation = 0;
  std::int32_t stage = 0;
};

/// Scheduler to the device of a group's first rank.
struct create_comm_id {
  Generation generation = 0;
  std::int64_t group = 0;
};

struct comm_id_created {
  Generation generation = 0;
  std::int32_t rank = 0;
  std::int64_t group = 0;
  std::string comm_id;
};

/// Scheduler to device: connect these groups, in order, and meet all others at a barrier.
struct init_comm {
  Generation generation = 0;
  std::vector<GroupPlan> groups;
  std::vector<std::int32_t> host_starts;  ///< the first rank of each host
};

/// Scheduler to device: copy all state from one replica to the others.
struct weights_sync {
  Generation generation = 0;
  std::int32_t source_replica = 0;
};

enum class Task : std::uint8_t { init_train, init_comm, weights_sync, save_model };

/// Device to scheduler.
struct task_done {
  Generation generation = 0;
  std::int32_t rank = 0;
  Task task = Task::init_train;
};

/// The scheduler's rendezvous store. A get is answered, with a `store_value`, once the key is set.
struct store_set {
  Generation generation = 0;
  std::string key;
  std::string value;
};

struct store_get {
  Generation generation = 0;
  std::int32_t rank = 0;
  std::string key;
};

struct store_value {
  Generation generation = 0;
  std::string key;
  std::string value;
};

// -- Epochs and steps -----------------------------------------------------------------------------

/// Scheduler to stage. From this, every rank derives the same sample indices.
struct sampler_sync {
  Generation generation = 0;
  std::uint64_t seed = 0;
  Cursor cursor;
};

struct next_epoch_start {
  Generation generation = 0;
  std::int64_t epoch = 0;
};

/// Scheduler to stage: a grant of steps, all in the open epoch.
struct one_step_start {
  Generation generation = 0;
  Step first = 0;
  Step last = 0;
};

struct next_epoch_end {
  Generation generation = 0;
  std::int64_t epoch = 0;
};

/// Scheduler to stage: evaluate once the steps granted so far have run.
struct evaluation_start {
  Generation generation = 0;
  Step step = 0;
};

/// Stage to device: run one instruction list for each of these steps, which have equal batches.
struct run_steps {
  Generation generation = 0;
  Step first = 0;
  Step last = 0;
  std::uint64_t seed = 0;
  Cursor cursor;  ///< of the first
  std::int64_t samples = 0;
  Instructions instructions;
};

/// Stage to device: run these instructions over the test set.
struct run_evaluation {
  Generation generation = 0;
  Step step = 0;
  Instructions instructions;
};

enum class StepOutcome : std::uint8_t { applied, skipped_empty, skipped_non_finite };

/// A step that passed the vote. All ranks give the same figures but for the last two.
struct StepReport {
  Step step = 0;
  StepOutcome outcome = StepOutcome::applied;
  double loss = 0;
  double gradient_norm = 0;  ///< before clipping
  double time = 0;           ///< Unix seconds
  double idle_share = 0;  ///< of the step's time, spent waiting for peers and exchanging with them
};

/// Device to scheduler. Reports travel together, to keep small steps cheap.
struct one_step_done {
  Generation generation = 0;
  std::int32_t rank = 0;
  std::vector<StepReport> steps;
};

/// A loss or a metric, not yet divided.
struct Total {
  std::string name;
  double sum = 0;
  std::int64_t count = 0;

  double mean() const { return sum / static_cast<double>(count); }
};

/// Device to scheduler: its own share of the test set.
struct evaluation_done {
  Generation generation = 0;
  std::int32_t rank = 0;
  Step step = 0;
  std::int64_t samples = 0;
  std::vector<Total> totals;
  double time = 0;  ///< Unix seconds
};

// -- Pipelines ------------------------------------------------------------------------------------

struct TensorShape {
  std::string name;
  std::int8_t type = 0;  ///< LibTorch's number for it
  std::vector<std::int64_t> sizes;
  bool requires_gradient = false;

  bool operator==(const TensorShape&) const = default;
};

/// Gives an id to a list of tensors. Each transfer on that link then names its id in band.
struct ShapeDefinition {
  std::int32_t to_stage = 0;
  std::int64_t link = 0;  ///< the index of its group
  std::int64_t id = 0;
  std::vector<TensorShape> tensors;
};

// These go from a device to its stage, to the receiving stage, and to that one's device.

struct outputs_shapes {
  Generation generation = 0;
  ShapeDefinition definition;
};

struct target_shapes {
  Generation generation = 0;
  ShapeDefinition definition;
};

struct grads_shapes {
  Generation generation = 0;
  ShapeDefinition definition;
};

// -- End ------------------------------------------------------------------------------------------

/// Scheduler to device: write the final weights aside, for the scheduler to publish.
struct save_model {
  Generation generation = 0;
};

/// To the scheduler: something that the user should know.
struct notice {
  Generation generation = 0;
  std::string text;
};

enum class Fault : std::uint8_t {
  input,  ///< the user's files or settings
  job,    ///< the training itself, on all ranks alike
  own,    ///< anything else that began in this process
  peer,   ///< the effect of another process's failure
};

/// To the scheduler.
struct member_failed {
  Generation generation = 0;
  MemberId member = 0;
  Fault fault = Fault::own;
  std::string cause;
};

/// To the scheduler: end the job early.
struct stop_request {
  ExitStatus status = ExitStatus::stopped;
  std::string reason;
};

/// Scheduler to worker, and on to its device. It is obeyed in any generation.
struct stop_train {
  Generation generation = 0;
  ExitStatus status = ExitStatus::done;
  std::string reason;
};

}  // namespace troupe

#pragma once

// Every message between actors. All after registration carry their generation, and a stale one is
// dropped. Tensors never travel here.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "messages/errors.hpp"
#include "messages/ids.hpp"
#include "messages/plan.hpp"
#include "messages/state.hpp"

namespace troupe {

// -- Register -------------------------------------------------------------------------------------

/// Worker to scheduler. Sent again to a scheduler that was restarted, or that has dropped it.
struct worker_reg {
  Member member;
  std::string group;  ///< empty to join whatever group the scheduler's job is
  std::string version;
  std::string job_digest;       ///< empty to join whatever job the scheduler runs
  bool only_if_needed = false;  ///< it fills a vacancy, and does not make the job grow
};

/// Scheduler to worker, and on to its device, at once: open the job's data.
struct worker_admitted {
  std::string job;  ///< as TOML, with defaults filled in and absolute paths
  std::string job_digest;
  Step last_step = 0;
  double lease_seconds = 0;
  double timeout_seconds = 0;
  double grace_seconds = 0;
  std::vector<std::string> data;    ///< what the scheduler has found, as in `worker_ready`
  std::vector<std::int64_t> ports;  ///< the job's range, for those that do not open the job too
};

/// Device to scheduler: it could now take a rank without holding up the others.
struct worker_ready {
  MemberId member = 0;
  std::vector<std::string> data;  ///< what it has found, in lines that must be the scheduler's
  std::uint16_t port = 0;         ///< where it has begun to serve other members, if it has
};

/// Scheduler to each member with a rank: in each generation, and when the samplers change.
struct worker_accepted {
  Generation generation = 0;
  RankedMember row;
  Headcounts counts;
  std::vector<std::string> samplers;  ///< by rank, as HOST:PORT; empty where out of its reach
};

/// Member to scheduler, which answers when all of its role have sent one.
struct barrier_reached {
  Generation generation = 0;
  MemberId member = 0;
};

struct barrier_passed {
  Generation generation = 0;
};

struct worker_refused {
  std::string reason;
};

/// Worker to scheduler, which echoes it. Renews the lease.
struct heartbeat {
  MemberId member = 0;
  Activity activity;
};

/// Scheduler to a worker that it no longer counts as a member. That may register again, as empty.
struct worker_dropped {
  std::string reason;
};

/// Worker to scheduler: let it go at a step boundary.
struct worker_leaving {
  MemberId member = 0;
  std::string reason;
  bool leaves_vacancy = false;  ///< the job does not shrink, and another may take its place
};

/// Any member may ask for the other rows of the rank table.
struct ranks_get {};

struct ranks {
  Generation generation = 0;
  std::vector<RankedMember> rows;  ///< by global rank; empty until all have registered
};

// -- Recover and set up ---------------------------------------------------------------------------

/// Scheduler to worker, and on to its device. It opens every generation, the first too: abort what
/// is in flight, leave the groups, and report.
struct freeze {
  Generation generation = 0;
};

struct state_report {
  Generation generation = 0;
  MemberId member = 0;
  Holding holding;
  std::int32_t gpu = -1;          ///< the one that it has opened, if any
  std::vector<StepReport> steps;  ///< its last, which the history may still lack
};

/// Where a worker's state comes from in a new generation.
enum class Origin : std::uint8_t {
  own,         ///< it keeps what it has, after rolling forward if that is a step behind
  peer,        ///< it receives a copy
  checkpoint,  ///< it reads one
};

/// What a trainer with tables needs to know of a generation. Their state is the servers': it is
/// kept if rank 0's origin is `own`, and otherwise that rank loads it.
struct TablesPlan {
  std::vector<std::string> servers;  ///< by shard, as HOST:PORT
  std::string owner;                 ///< names the run
  std::uint64_t session = 0;         ///< names its scheduler's process
  std::vector<Step> done;            ///< later steps that have been taken, in order
};

/// The parts from which a generation with a partition deals its own.
struct Redeal {
  Part from;                       ///< any one of them; of generation 0 if it reads a checkpoint
  std::vector<std::int32_t> lost;  ///< the ranks whose parts are to be rebuilt from parity
};

/// Scheduler to worker, and on to its device: build this part of the model, unless it has it.
struct init_train {
  Generation generation = 0;
  WorkerPlan plan;
  Step step = 0;  ///< the generation starts from the state at this step
  Origin origin = Origin::peer;
  Vote vote;               ///< that of `step` or `own_step`, to roll forward with
  std::string checkpoint;  ///< its folder; empty for the initial weights
  TablesPlan tables;
  Redeal redeal;
  Step own_step = 0;  ///< where a replica that steps alone has got to, which may be beyond `step`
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
  std::int32_t rank = 0;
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
  std::vector<HostRun> hosts;
  std::string address;  ///< where the other hosts reach this one, unless `cluster.interface` says
};

/// Scheduler to device: among the replicas of its stage, copy all state to those that have none.
struct weights_sync {
  Generation generation = 0;
  std::int32_t source_replica = 0;
  std::int32_t holders = 1;  ///< how many replicas have the state; if all do, nothing is copied
  /// Of replicas that step alone: the first on the scheduler's host, or of all, and its own step.
  std::int32_t nearest_replica = 0;
  Step nearest_step = 0;
};

enum class Task : std::uint8_t { init_train, init_comm, weights_sync };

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
  Step recorded = 0;  ///< the history has the steps up to this one, so their reports can go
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
  Step recorded = 0;
};

/// Stage to device: run these instructions over the test set.
struct run_evaluation {
  Generation generation = 0;
  Step step = 0;
  Instructions instructions;
};

/// Device to scheduler. Reports travel together, to keep small steps cheap.
struct one_step_done {
  Generation generation = 0;
  std::int32_t rank = 0;
  std::vector<StepReport> steps;
};

/// Device to scheduler, which publishes it.
struct observed {
  Generation generation = 0;
  std::int32_t rank = 0;
  std::vector<Reading> readings;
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
  std::int32_t to_rank = 0;
  std::int64_t link = 0;  ///< names the connection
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

// -- Checkpoints ----------------------------------------------------------------------------------

/// Scheduler to stage, and on to its device: save once the steps granted so far have run.
struct checkpoint_start {
  Generation generation = 0;
  Step step = 0;
  bool is_last = false;  ///< no step follows in this generation, so the state need not be copied
  bool ends_run = false;
};

/// Device to scheduler, from every rank.
struct checkpoint_done {
  Generation generation = 0;
  std::int32_t rank = 0;
  Step step = 0;
  CheckpointPart part;  ///< with no file, if this rank has none to write
  double stall_seconds = 0;
  std::string error;
};

// -- Receipts: the run folder's answers to the scheduler's events ---------------------------------

/// For `events::Decided`.
struct journal_synced {
  Generation generation = 0;
};

/// For `events::Stepped` and `events::Evaluated`, of the generation that was last decided.
struct history_written {
  Generation generation = 0;
  Step step = 0;
  Step evaluated_step = 0;  ///< 0 until this generation has an evaluation
};

/// For `events::Saved`.
struct checkpoint_published {
  Generation generation = 0;
  Step step = 0;
  std::string folder;
  std::string error;   ///< why it is not, after all
  Step best_step = 0;  ///< of the checkpoint that is kept as the best; 0 if there is none
};

/// For `events::CheckpointWanted`: the newest that is intact.
struct checkpoint_found {
  Generation generation = 0;
  Step step = 0;
  std::string folder;  ///< empty if there is none, and the run starts from its initial weights
  Step best_step = 0;
};

// -- Commands -------------------------------------------------------------------------------------

/// Answered once a checkpoint of the coming step boundary is published.
struct checkpoint_request {};

/// Answered once the job has taken the new size as its aim.
struct scale_request {
  std::int64_t workers = 0;
};

struct command_result {
  ExitStatus status = ExitStatus::done;
  std::string text;
};

struct status_get {};

struct MemberStatus {
  RankedMember row;  ///< with the role `spare_role` if it has no place in the mesh
  Coordinate at;
  Step step = 0;
  std::string doing;  ///< or what it waits for, in words
  double silent_seconds = 0;
};

struct job_status {
  Generation generation = 0;
  std::string phase;
  Step step = 0;
  Step last_step = 0;
  Step saved_step = 0;  ///< of the newest checkpoint that this scheduler knows of
  double samples_per_second = 0;
  std::vector<MemberStatus> members;
  double loss = std::numeric_limits<double>::quiet_NaN();  ///< of `step`
  double seconds_left = -1;                                ///< if it is training
  std::string cause;                                       ///< of its end
};

// -- End ------------------------------------------------------------------------------------------

/// To the scheduler: something that the user should know.
struct notice {
  Generation generation = 0;
  std::string text;
};

/// The reason in the `stop_request` of a user's command.
inline constexpr const char* stop_command = "cluster-ctl asked for it";

enum class Fault : std::uint8_t {
  input,   ///< the user's files or settings
  job,     ///< the training itself, on all ranks alike
  user,    ///< the user's code, which would throw again on another try
  quit,    ///< a script has left its loop
  own,     ///< anything else that began in this process
  peer,    ///< the effect of another process's failure
  tables,  ///< the servers no longer hold the job's state
  fatal,   ///< this process is of no further use, in any generation
};

/// To the scheduler.
struct member_failed {
  Generation generation = 0;
  MemberId member = 0;
  Fault fault = Fault::own;
  std::string cause;
};

/// To the scheduler: end the job early. With `ExitStatus::stopped`, it saves first.
struct stop_request {
  ExitStatus status = ExitStatus::stopped;
  std::string reason;
  bool leaves_vacancy = false;  ///< to a worker, for its `worker_leaving`
};

/// Scheduler to worker, and on to its device. It is obeyed in any generation.
struct stop_train {
  Generation generation = 0;
  ExitStatus status = ExitStatus::done;
  std::string reason;
};

}  // namespace troupe

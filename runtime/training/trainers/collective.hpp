#pragma once

#include <memory>
#include <optional>

#include "runtime/training/compute/compute.hpp"
#include "runtime/training/thread_count.hpp"
#include "runtime/worker/synchronous_trainer.hpp"
#include "runtime/worker/watch/probe.hpp"

namespace troupe::training {

/// The trainer `collective`: a `Compute` and a `Sync`, put together.
class CollectiveTrainer : public worker::SynchronousTrainer {
 public:
  CollectiveTrainer(const job::Job& job, Step last_step, worker::ActivityBoard& activity,
                    Workload workload)
      : SynchronousTrainer(job, last_step, activity), workload_(std::move(workload)) {}
  CollectiveTrainer(const CollectiveTrainer&) = delete;
  CollectiveTrainer& operator=(const CollectiveTrainer&) = delete;
  ~CollectiveTrainer() override { leave(); }

  std::vector<std::string> prepare() override { return workload_.data; }
  std::string create_comm_id() override { return device_->backend().create_id(); }
  void connect(const worker::Connection& connection) override;
  void disconnect() override;
  worker::Evaluation evaluate(const run_evaluation& order) override;
  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& order) override;

 protected:
  void load(const init_train& order) override;
  void restore(const worker::CheckpointFiles& checkpoint) override;
  void transfer(const worker::Transfer& transfer) override;
  bool holds_state() const override { return compute_ && compute_->holds_state(); }
  void compute(const worker::Batch& batch, const Instructions& instructions) override;
  void agree() override;
  Vote vote() override;
  void update(const worker::Update& update) override;
  void end_step(StepReport& report) override;

  /// Null unless there is a partition.
  virtual std::shared_ptr<Exchange> make_exchange() { return nullptr; }
  virtual ReplicaState state_to_copy() { return compute_->state(); }
  /// For the keys of what only this replica has. A job with another number of them has other keys.
  std::string residual_prefix() const;
  void leave();
  watch::Probe::Lap time(watch::Work work) const { return {compute_->probe(), {work}}; }

  // Each ends before those above it, which it may refer to.
  const Workload workload_;
  WorkerPlan plan_;
  std::shared_ptr<device::Device> device_;
  std::unique_ptr<Compute> compute_;
  std::unique_ptr<Sync> sync_;
  // Of one generation.
  std::optional<Groups> groups_;
  std::optional<IdleClock> idle_;
  std::optional<ThreadCount> threads_;
  std::optional<Voter> voter_;
  std::shared_ptr<Exchange> exchange_;

 private:
  /// With the residual, if the sync has one.
  ReplicaState stored_state() const;
};

/// The same, for replicas that step alone.
std::unique_ptr<worker::Trainer> make_averaging_trainer(const job::Job& job, Step last_step,
                                                        worker::ActivityBoard& activity,
                                                        Workload workload);
/// The same, for a job whose state lies in ranges.
std::unique_ptr<worker::Trainer> make_partitioned_trainer(const job::Job& job, Step last_step,
                                                          worker::ActivityBoard& activity,
                                                          Workload workload);

}  // namespace troupe::training

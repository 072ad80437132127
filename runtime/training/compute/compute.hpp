#pragma once

#include <functional>
#include <memory>

#include "runtime/training/state/buffers.hpp"
#include "runtime/training/state/replica_state.hpp"
#include "runtime/training/sync/exchange.hpp"
#include "runtime/training/sync/sync.hpp"

namespace troupe::watch {
class Probe;
}

namespace troupe::training {

/// What a `Compute` works with in one generation.
struct StepParts {
  const Groups& groups;
  Sync& sync;
  Voter& voter;
  IdleClock& idle;
  Exchange* exchange = nullptr;  ///< with a partition

  // Each runs `work` as a round of that, if there is one.
  void forward_round(const std::function<void()>& work) const {
    exchange ? exchange->forward_round(work) : work();
  }
  void backward_round(std::int64_t micro_batch, const std::function<void()>& work) const {
    exchange ? exchange->backward_round(micro_batch, work) : work();
  }
  /// Takes part in the other replicas' round, if that is what the instruction says.
  void serve(const Instruction& instruction) const {
    if (instruction.kind == Instruction::Kind::idle_forward) forward_round(nullptr);
    if (instruction.kind == Instruction::Kind::idle_backward)
      backward_round(instruction.micro_batch, nullptr);
  }
};

/// What gives the gradients of micro-batches and steps on them, with the state that it does that
/// to. It outlives generations.
class Compute {
 public:
  virtual ~Compute() = default;

  /// Whether it can go on in that place. If not, another is made.
  virtual bool suits(const init_train& order) const = 0;
  virtual bool holds_state() const { return true; }

  virtual const Trained& trained() const = 0;
  virtual Buffers& buffers() = 0;
  /// Null unless the state lies in ranges.
  virtual PartitionedState* partition() { return nullptr; }
  virtual ReplicaState state() = 0;
  /// Gives the state its first values. The weights are left out if a checkpoint is about to be
  /// read.
  virtual void reset(bool with_weights) = 0;
  /// The state has been written from outside.
  virtual void adopt_state() {}

  /// The parts last until `leave`.
  virtual void join(const StepParts& parts) = 0;
  virtual void leave() = 0;

  /// Gives each micro-batch's gradients to the sync, and its loss to the voter.
  virtual void compute(const worker::Batch& batch, const Instructions& instructions) = 0;
  /// What its gradients have been divided by already.
  virtual double gradient_unit() const { return 1; }
  virtual void see_gradients() {}
  virtual void see_vote(const Vote& /*vote*/) {}
  /// It may come between generations. A partition has stepped its ranges by then.
  virtual void update(const worker::Update& update, Sync& sync) = 0;
  /// With a partition: the replicas have had each other's ranges of the last update.
  virtual void see_new_weights() {}
  /// Gives this rank's part of each of the step's named losses.
  virtual std::vector<Total> end_step() = 0;

  virtual worker::Evaluation evaluate(const Instructions& instructions) = 0;
  /// No step follows in this generation.
  virtual void rest(const checkpoint_start& order) = 0;
  /// What times the parts of a step, if anything does.
  virtual watch::Probe* probe() { return nullptr; }
};

/// What a worker has of a job before it has a rank.
struct Workload {
  std::vector<std::string> data;  ///< as `worker::Trainer::prepare` gives it
  std::function<std::unique_ptr<Compute>(at::Device, const WorkerPlan&)> make_compute;
};

}  // namespace troupe::training

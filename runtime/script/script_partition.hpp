#pragma once

#include "runtime/script/script_model.hpp"
#include "runtime/script/turns.hpp"
#include "runtime/training/partition/partitioned_state.hpp"

namespace troupe::script {

/// The partition of the parameters that a worker keeps. The script's optimizers step its pieces.
class ScriptPartition : private training::PieceOptimizer {
 public:
  /// What the script has told of its optimizers.
  struct Optimizers {
    at::Tensor counters;  ///< with a row for each of the model's tensors
    double gradient_unit = 1;
  };

  /// Takes the memory of all the model's parameters. All that is referred to must outlive it.
  ScriptPartition(const job::Job& job, const WorkerPlan& plan, const ScriptModel& model,
                  const training::KeptState& kept, const training::Trained& trained,
                  training::Buffers& buffers, Turns& turns, Optimizers optimizers);

  training::PartitionedState& state() { return state_; }
  /// `whole`, with pieces in place of the parameters, and with the optimizers' slots.
  training::ReplicaState divide(training::ReplicaState whole) const;
  /// Takes the memory of the parameters that only other stages use.
  void free_other_stages() const;

 private:
  const at::Tensor& counters() const override { return optimizers_.counters; }
  at::Tensor next_counters(const std::vector<bool>& used) override;
  void step(const worker::Update& update, const std::vector<training::Piece>& pieces) override;

  const ScriptModel& model_;
  Turns& turns_;
  const Optimizers optimizers_;
  const std::vector<std::size_t> tensor_of_;  ///< among the model's, by parameter
  training::PartitionedState state_;
};

}  // namespace troupe::script

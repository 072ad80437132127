#pragma once

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "runtime/training/optim/fused_step.hpp"
#include "runtime/training/state/trained.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {

/// PyTorch's optimizers, through its fused kernels: one pass over memory also divides and clips the
/// gradients. Its state lies in flat arrays with the layout of the weights.
class Optimizer {
 public:
  Optimizer(const job::Optimizer& settings, const Trained& trained);

  /// To the state before any step.
  void reset();

  /// Steps the parameters that were `used`. The others keep their values and their state.
  /// `gradients` begins with their layout, and is the same array each time.
  void step(const worker::Update& update, const at::Tensor& gradients,
            const std::vector<bool>& used);

  /// All memory that a copy of the optimizer needs.
  const std::vector<at::Tensor>& arrays() const { return arrays_; }
  /// The parts of it that belong to a trained parameter, by PyTorch's names. "step" comes last.
  std::vector<std::pair<std::string, at::Tensor>> state_of(std::size_t index) const;
  /// To be called when those have been written from outside.
  void reread_state();

 private:
  std::size_t slots_in(std::size_t group) const { return slot_names(settings_, group).size(); }
  void prepare_calls(const std::vector<at::Tensor>& gradients, const std::vector<bool>& used);

  const job::Optimizer& settings_;
  const std::vector<models::Parameter*>& parameters_;
  const Trained& trained_;
  std::vector<std::size_t> groups_;
  std::vector<at::Tensor> arrays_;
  std::array<std::vector<at::Tensor>, most_slots> slots_;
  at::Tensor steps_;  ///< each parameter's own count
  at::Tensor divisor_;

  // Calls are prepared again only when the parameters that take part have changed.
  std::vector<FusedCall> calls_;
  std::vector<bool> calls_are_for_;
  at::Tensor step_increments_;
  std::vector<bool> has_stepped_;
};

}  // namespace troupe::training

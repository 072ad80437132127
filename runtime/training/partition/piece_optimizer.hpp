#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {

/// A run of one parameter's elements, flat.
struct Piece {
  std::size_t parameter = 0;       ///< among those of the partition
  at::Tensor gradient;             ///< the sum, not yet divided
  std::vector<at::Tensor> arrays;  ///< the weights, and then each slot of the optimizer
};

/// An optimizer that treats each element alone, and so can step any pieces of the parameters.
class PieceOptimizer {
 public:
  virtual ~PieceOptimizer() = default;

  /// Its state beside the slots, such as each parameter's count of steps. Every replica has all of
  /// it, on the CPU.
  virtual const at::Tensor& counters() const = 0;
  /// What they are after a step of the parameters that were `used`.
  virtual at::Tensor next_counters(const std::vector<bool>& used) = 0;
  /// Writes the pieces, gradients too, and nothing else. So it may be tried on copies first.
  virtual void step(const worker::Update& update, const std::vector<Piece>& pieces) = 0;
};

}  // namespace troupe::training

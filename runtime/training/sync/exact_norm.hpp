#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/training/compute/network.hpp"
#include "runtime/training/state/weights.hpp"

namespace troupe::training {

/// The gradient norm of reproducible mode. Each parameter's squares are summed whole, in float64,
/// by one rank, into a slot that is the same on every layout. The vote then adds only zeros to it.
class ExactNorm {
 public:
  ExactNorm(const Weights& weights, const Network& network, const at::Tensor& gradients,
            const WorkerPlan& plan);

  /// How many the whole job has.
  static std::int64_t slots_of(const WorkerPlan& plan) { return plan.uses * plan.mesh.shards; }
  /// Fills this rank's.
  void measure(const at::Tensor& slots) const;

 private:
  std::vector<std::pair<at::Tensor, std::int64_t>> measured_;  ///< gradients, and their slots
};

}  // namespace troupe::training

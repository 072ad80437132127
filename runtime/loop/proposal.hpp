#pragma once

#include <vector>

#include "runtime/loop/kept_state.hpp"
#include "runtime/training/groups.hpp"

namespace troupe::loop {

/// What a step proposes for a loop's state: the summed gradients, and rank 0's buffers. They stay
/// apart from that state until they are applied, which may be in the next generation.
class Proposal {
 public:
  /// `kept` must outlive it.
  Proposal(const KeptState& kept, at::Device device);

  void begin_step();
  /// Takes the gradients of a mean over `count` samples.
  void collect(std::int64_t count);
  /// Undoes what the step's forward passes did to the buffers.
  void restore_buffers() const;
  void reduce(const training::Groups& groups) const;
  /// `loss` is this rank's mean.
  Vote vote(const training::Groups& groups, double loss) const;
  /// Gives the loop its gradients and buffers.
  void apply(double gradient_divisor) const;

 private:
  const KeptState& kept_;
  at::Tensor sums_;  ///< the gradients, and then for each parameter how many ranks used it
  at::Tensor gradients_;
  at::Tensor users_;
  std::vector<at::Tensor> places_;  ///< in `gradients_`
  std::vector<at::Tensor> committed_buffers_;
  std::vector<at::Tensor> proposed_buffers_;
  at::Tensor ballot_;
  std::int64_t count_ = 0;
};

/// The memory of a contiguous tensor, as a flat array of bytes.
inline at::Tensor as_bytes(const at::Tensor& tensor) { return tensor.flatten().view(at::kByte); }

}  // namespace troupe::loop

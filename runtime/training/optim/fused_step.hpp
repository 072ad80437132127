#pragma once

#include <array>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/job/job.hpp"

namespace troupe::training {

// PyTorch's fused optimizer kernels: one pass over memory also divides and clips the gradients.

inline constexpr std::size_t most_slots = 3;

/// PyTorch's, for the state that has a parameter's shape.
std::vector<std::string> slot_names(const job::Optimizer& settings, std::size_t group);

/// The arguments of one call. The kernel writes all but the steps.
struct FusedCall {
  std::size_t group = 0;
  bool first_step = false;
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> gradients;
  std::vector<at::Tensor> steps;  ///< with this one counted
  std::array<std::vector<at::Tensor>, most_slots> slots;

  void run(const job::Optimizer& settings, double rate, const at::Tensor& divisor) const;
};

/// It is added if there is none.
FusedCall& call_for(std::vector<FusedCall>& calls, std::size_t group, bool first_step);

}  // namespace troupe::training

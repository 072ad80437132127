#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/job/job.hpp"

namespace troupe::models {

/// Runs autograd from `roots`, if there are any. Where the model is the user's, a failure is a
/// `UserError`: its cause is a function of theirs, or a tensor that they changed in place.
void backward(const job::Job& job, const std::vector<at::Tensor>& roots,
              const std::vector<at::Tensor>& gradients);

}  // namespace troupe::models

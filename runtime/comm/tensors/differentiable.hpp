#pragma once

// Collectives that autograd can see through, for layers that are sharded over a group. Each one's
// backward is its partner's forward. They leave their input alone, and on a GPU they order the
// compute stream and do not block the host. The group must outlive the backward pass.

#include <ATen/core/Tensor.h>

#include "runtime/comm/group.hpp"

namespace troupe::comm {

/// The input itself. Backward: the sum of all ranks' gradients.
at::Tensor identity(const at::Tensor& input, Group& group);

/// The sum of all ranks' inputs. Backward: the gradient itself.
at::Tensor all_reduce(const at::Tensor& input, Group& group);

/// All ranks' inputs, which have one shape, joined on the last axis. Backward: this rank's block.
at::Tensor concat(const at::Tensor& input, Group& group);

/// This rank's block of the last axis, which the ranks must divide. Backward: the blocks joined.
at::Tensor split(const at::Tensor& input, Group& group);

}  // namespace troupe::comm

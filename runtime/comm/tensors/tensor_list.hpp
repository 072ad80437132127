#pragma once

// A list of tensors as one message, to a receiver that knows nothing of their number, shapes or
// types. A tensor may be empty, strided or undefined, and of any type; `requires_grad` travels too.
// `device` is that of the group.

#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/comm/group.hpp"

namespace troupe::comm {

/// Keeps the tensors alive until the `Work` has ended; letting go of it earlier waits for that.
/// Contiguous tensors on `device` are not copied, so leave them unchanged meanwhile.
Work send_tensors(const std::vector<at::Tensor>& tensors, int peer, Group& group,
                  at::Device device = at::kCPU);

/// Blocks: until the shapes are here there is nothing to receive into.
std::vector<at::Tensor> recv_tensors(int peer, Group& group, at::Device device = at::kCPU);

}  // namespace troupe::comm

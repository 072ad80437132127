#pragma once

// Many rows times a small matrix, as in a click-through model. LibTorch's own product first packs
// both sides, which at these sizes takes as long as the arithmetic. It also has a kernel that packs
// nothing, which it compiles for each shape, and runs on one thread.

#include <ATen/core/Tensor.h>

namespace troupe::models {

/// Whether a linear layer with that weight is better off with `thin_product`, in both passes.
bool is_thin(const at::Tensor& input, const at::Tensor& weight);

/// `rows` times `matrix`, plus `bias` if that is defined. Autograd does not see it.
at::Tensor thin_product(const at::Tensor& rows, const at::Tensor& matrix,
                        const at::Tensor& bias = {});

}  // namespace troupe::models

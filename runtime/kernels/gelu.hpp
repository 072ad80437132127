#pragma once

// GELU's tanh approximation, for float32 on a CPU. LibTorch's spends most of its time on a tanh
// that is exact to the last bit. The bits do not depend on the number of threads.

#include <ATen/core/Tensor.h>

namespace troupe::kernels {

at::Tensor tanh_gelu(const at::Tensor& input);

/// The input's gradient, from the output's.
at::Tensor tanh_gelu_backward(const at::Tensor& input, const at::Tensor& gradient);

}  // namespace troupe::kernels

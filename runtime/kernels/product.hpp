#pragma once

// Matrix products. For float32 on a CPU, LibTorch calls MKL, which is slow with few rows and on
// AMD's processors. These cut a product into blocks for oneDNN's small-matrix kernel, which is
// compiled at run time for the processor. Any other tensors go to LibTorch. Autograd sees nothing.

#include <ATen/core/Tensor.h>

namespace troupe::kernels {

enum class Write { replace, add };

inline bool is_cpu_float(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat;
}

/// The operands may have any strides. The bits do not depend on the number of threads.
void multiply(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
              Write write = Write::replace);

/// The rows of `input`, on its last axis, times `matrix`, plus `bias` if that is defined.
at::Tensor product(const at::Tensor& input, const at::Tensor& matrix, const at::Tensor& bias = {});

/// Both are float32 matrices on a CPU, with dense rows.
void transpose(const at::Tensor& from, const at::Tensor& to);

}  // namespace troupe::kernels

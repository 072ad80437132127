#include "runtime/kernels/convolution.hpp"

#include <ATen/Parallel.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>

namespace troupe::kernels {

const ConvolutionMethod* method_for(const ConvolutionOperands& operands) {
  const auto& [images, filters, stride] = operands;
  const std::int64_t inputs = filters.size(1);
  const std::int64_t outputs = filters.size(0);
  if (!is_cpu_float(images) || at::get_num_threads() > 1 || images.size(1) != inputs ||
      inputs < 64 || filters.size(2) > 3) {
    return nullptr;
  }
  const std::int64_t pixels = operands.output_size(2) * operands.output_size(3);
  const bool fits_winograd =
      filters.size(2) == 3 && stride == 1 && inputs % 8 == 0 && outputs % 8 == 0;
  // Too few pixels do not repay the transformation of the filters.
  if (fits_winograd && pixels >= 16 && images.size(0) * pixels >= 256) return &by_winograd;
  return pixels <= 16 ? &by_taps : nullptr;
}

at::Tensor empty_matrices(std::int64_t count, std::int64_t rows, std::int64_t columns) {
  return at::empty_strided({count, rows, columns}, {rows * columns + 48, columns, 1}, at::kFloat);
}

at::Tensor taps_of(const at::Tensor& filters) {
  const std::int64_t count = filters.size(2) * filters.size(3);
  if (count == 1) return filters.flatten(1).unsqueeze(0);
  at::Tensor taps = empty_matrices(count, filters.size(0), filters.size(1));
  transpose(filters.view({-1, count}), taps.flatten(1));
  return taps;
}

void write_taps(const at::Tensor& taps, const at::Tensor& filters, Write write) {
  const at::Tensor own = write == Write::add ? at::empty_like(filters) : filters;
  transpose(taps.flatten(1), own.view({-1, taps.size(0)}));
  if (write == Write::add) filters.add_(own);
}

}  // namespace troupe::kernels

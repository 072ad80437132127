#pragma once

// Convolutions as matrix products, for float32 on one thread of a CPU. They are square, have no
// bias, and are padded by half their size. Images have PyTorch's shape, with their channels last in
// memory; filters are stored as PyTorch's are by default. Autograd sees nothing.

#include <cstdint>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include "runtime/kernels/product.hpp"

namespace troupe::kernels {

struct ConvolutionOperands {
  at::Tensor images;
  at::Tensor filters;
  std::int64_t stride = 1;

  std::int64_t output_size(std::int64_t axis) const { return (images.size(axis) - 1) / stride + 1; }
  at::Tensor empty_output() const {
    return at::empty({images.size(0), filters.size(0), output_size(2), output_size(3)},
                     images.options().memory_format(at::MemoryFormat::ChannelsLast));
  }
};

/// Where a backward pass leaves its results. One that is undefined is not computed.
struct ConvolutionGradients {
  at::Tensor images;  ///< is added to
  at::Tensor filters;
  Write filters_write = Write::replace;
};

struct ConvolutionMethod {
  at::Tensor (*forward)(const ConvolutionOperands&);
  void (*backward)(const ConvolutionOperands&, const at::Tensor& output_gradient,
                   const ConvolutionGradients&);
};

/// One product for each tap of the filter, over just the pixels where that meets the image. On a
/// small image much of a filter meets padding, and reordering it costs as much as using it.
extern const ConvolutionMethod by_taps;
/// Winograd's F(2x2, 3x3), as in Lavin and Gray (2016): 16 multiplications for four pixels, in
/// place of 36. It takes filters of 3 by 3 at a stride of 1, and channels in multiples of 8.
extern const ConvolutionMethod by_winograd;

/// Null where LibTorch's own convolution is as fast.
const ConvolutionMethod* method_for(const ConvolutionOperands& operands);

/// `count` matrices, whose starts do not fall into one set of the cache.
at::Tensor empty_matrices(std::int64_t count, std::int64_t rows, std::int64_t columns);
/// For each tap, a matrix of outputs by inputs.
at::Tensor taps_of(const at::Tensor& filters);
void write_taps(const at::Tensor& taps, const at::Tensor& filters, Write write);

}  // namespace troupe::kernels

#pragma once

// Differentiable operations, for where LibTorch's own is slower or larger.

#include <cstdint>

#include <ATen/autocast_mode.h>
#include <ATen/core/Tensor.h>

#include "runtime/comm/group.hpp"
#include "runtime/models/state.hpp"

namespace troupe::models {

/// The type in which products with `input` are computed: autocast's, if that is on.
inline at::ScalarType product_type(const at::Tensor& input) {
  const at::DeviceType device = input.device().type();
  const bool casts =
      at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
  return casts ? at::autocast::get_autocast_dtype(device) : at::kFloat;
}

/// Images with their channels last in memory, which both CPUs and GPUs convolve fastest.
inline at::Tensor laid_out_for_convolution(const at::Tensor& images) {
  return images.contiguous(at::MemoryFormat::ChannelsLast);
}

/// A square convolution with no bias, padded by half its size. The filters are stored as PyTorch's
/// are by default, whatever the layout of the images.
at::Tensor convolve(const at::Tensor& images, Parameter& filters, std::int64_t stride);

/// The rows of `table` that `indices` name. Its backward pass adds to just those rows of the
/// table's gradient, where autograd would first make a whole table of mostly zeros.
at::Tensor embed(const at::Tensor& indices, Parameter& table);

at::Tensor tanh_gelu(const at::Tensor& input);

inline constexpr std::int64_t ignored_class = -100;

/// The float32 loss of each row of `scores`, and 0 where its class is ignored. It never holds all
/// of 16-bit scores as float32, which for a language model would be the largest tensors of a step.
///
/// With `shards`, each has the scores of a block of the classes, from its `first_class` on. They
/// exchange three numbers a row, and all get the same losses.
at::Tensor cross_entropy_by_row(const at::Tensor& scores, const at::Tensor& classes,
                                comm::Group* shards = nullptr, std::int64_t first_class = 0);

}  // namespace troupe::models

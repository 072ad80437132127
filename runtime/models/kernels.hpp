#pragma once

// What the built-in layers and losses use where LibTorch's own operation is slower or larger.

#include <cstdint>

#include <ATen/autocast_mode.h>
#include <ATen/core/Tensor.h>

#include "runtime/models/state.hpp"

namespace troupe::models {

/// The type in which products with `input` are computed: autocast's, if that is on.
inline at::ScalarType product_type(const at::Tensor& input) {
  const at::DeviceType device = input.device().type();
  const bool casts =
      at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
  return casts ? at::autocast::get_autocast_dtype(device) : at::kFloat;
}

// Many rows times a small matrix, as in a click-through model. LibTorch's own product first packs
// both sides, which at these sizes takes as long as the arithmetic. It also has a kernel that packs
// nothing, which it compiles for each shape, and runs on one thread.

/// Whether a linear layer with that weight is better off with `thin_product`, in both passes.
bool is_thin(const at::Tensor& input, const at::Tensor& weight);

/// `rows` times `matrix`, plus `bias` if that is defined. Autograd does not see it.
at::Tensor thin_product(const at::Tensor& rows, const at::Tensor& matrix,
                        const at::Tensor& bias = {});

/// Images in the memory layout that their device convolves fastest: on a GPU, channels last.
at::Tensor laid_out_for_convolution(const at::Tensor& images);

/// A square convolution with no bias, padded by half its size. The filters are stored as PyTorch's
/// are by default, whatever the layout of the images.
at::Tensor convolve(const at::Tensor& images, Parameter& filters, std::int64_t stride);

/// The rows of `table` that `indices` name. Its backward pass adds to just those rows of the
/// table's gradient, where autograd would first make a whole table of mostly zeros.
at::Tensor embed(const at::Tensor& indices, Parameter& table);

inline constexpr std::int64_t ignored_class = -100;

/// The float32 loss of each row of 16-bit `scores`, and 0 where its class is ignored. It never
/// holds all scores as float32, which for a language model would be the largest tensors of a step.
at::Tensor cross_entropy_by_row(const at::Tensor& scores, const at::Tensor& classes);

}  // namespace troupe::models

#pragma once

#include "runtime/models/state.hpp"

namespace troupe::models {

/// Images in the memory layout that their device convolves fastest: on a GPU, channels last.
at::Tensor laid_out_for_convolution(const at::Tensor& images);

/// A square convolution with no bias, padded by half its size. The filters are stored as PyTorch's
/// are by default, whatever the layout of the images.
at::Tensor convolve(const at::Tensor& images, Parameter& filters, std::int64_t stride);

}  // namespace troupe::models

#pragma once

#include <ATen/core/Tensor.h>

namespace troupe::training {

/// Sets one of the float64 `squares` to the sum of those of a whole, flat gradient. Its bits are
/// the same on any layout.
void measure_in_order(const at::Tensor& gradient, const at::Tensor& squares, std::int64_t term);

}  // namespace troupe::training

#pragma once

#include <cstdint>

#include <ATen/core/Tensor.h>

namespace troupe::models {

inline constexpr std::int64_t ignored_class = -100;

/// The float32 loss of each row of 16-bit `scores`, and 0 where its class is ignored. It never
/// holds all scores as float32, which for a language model would be the largest tensors of a step.
at::Tensor cross_entropy_by_row(const at::Tensor& scores, const at::Tensor& classes);

}  // namespace troupe::models

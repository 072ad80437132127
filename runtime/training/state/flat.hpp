#pragma once

#include <cmath>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "runtime/os/host.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::training {

/// A flat array of zeros. Each step streams through all of these, so on a CPU they ask for huge
/// pages, which must happen before the memory is first touched.
inline at::Tensor flat_zeros(std::int64_t size, const at::TensorOptions& options) {
  at::Tensor flat = at::empty({size}, options);
  if (flat.is_cpu()) os::prefer_huge_pages(flat.data_ptr(), flat.nbytes());
  return flat.zero_();
}

/// A tensor on part of a flat one's memory. Unlike a view, autograd sees no link between them, so
/// a change to one part does not spoil what was saved of another.
inline at::Tensor alias(const at::Tensor& flat, std::int64_t byte_offset, at::IntArrayRef shape,
                        at::ScalarType type) {
  const auto offset = byte_offset / static_cast<std::int64_t>(at::elementSize(type));
  return at::empty({0}, flat.options().dtype(type)).set_(flat.storage(), offset, shape);
}

inline at::Tensor part_of(const at::Tensor& flat, plan::Span elements) {
  return flat.narrow(0, elements.begin, elements.size());
}

/// Of a flat array. It is summed in float32, which is quicker, unless that overflows.
inline double squared_norm_of(const at::Tensor& values) {
  const auto quick = values.dot(values).item<double>();
  if (!std::isinf(quick)) return quick;
  return at::linalg_vector_norm(values, 2, {}, false, at::kDouble).square().item<double>();
}

/// Both ends of a range are finite only if all of it is, and finding them takes no temporary.
inline bool is_finite(const at::Tensor& values) {
  if (!values.is_floating_point() || values.numel() == 0) return true;
  return std::isfinite(values.min().item<double>()) && std::isfinite(values.max().item<double>());
}

}  // namespace troupe::training

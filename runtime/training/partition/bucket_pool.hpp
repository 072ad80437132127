#pragma once

#include <algorithm>
#include <bit>
#include <map>
#include <vector>

#include <ATen/ops/empty.h>

#include "runtime/training/state/flat.hpp"

namespace troupe::training {

/// Memory for the buckets that come and go within a step. The C library's allocator would let
/// activations settle in the gaps, and so grow by several layers. A GPU's needs no help.
class BucketPool {
 public:
  /// Flat, with any values. It is free again when the last tensor on it has ended.
  at::Tensor take(std::int64_t elements, const at::TensorOptions& options) {
    if (!options.device().is_cpu()) return at::empty({elements}, options);
    // Pages that are never touched cost nothing.
    const std::uint64_t bytes = std::bit_ceil(elements * options.dtype().itemsize());
    std::vector<at::Tensor>& alike = blocks_[bytes];
    auto free = std::ranges::find_if(
        alike, [](const at::Tensor& block) { return block.storage().use_count() == 1; });
    if (free == alike.end())
      free = alike.insert(free, at::empty({static_cast<std::int64_t>(bytes)}, at::kByte));
    return alias(*free, 0, {elements}, options.dtype().toScalarType());
  }

  void clear() { blocks_.clear(); }

 private:
  std::map<std::uint64_t, std::vector<at::Tensor>> blocks_;
};

}  // namespace troupe::training

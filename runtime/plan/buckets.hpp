#pragma once

#include <cstdint>
#include <vector>

#include "runtime/plan/shares.hpp"

namespace troupe::plan {

/// Tensors laid end to end in one flat array, each starting on a 64-byte line.
struct FlatLayout {
  std::vector<Span> places;  ///< in elements, without the padding
  std::int64_t size = 0;     ///< in elements, with it
};

FlatLayout lay_out(const std::vector<std::int64_t>& element_counts, std::int64_t element_bytes);

/// Neighbours in a flat layout that are reduced by one call.
struct Bucket {
  Span tensors;
  Span elements;
};

/// Cuts a layout into buckets, closing each as soon as it holds `target_elements`.
std::vector<Bucket> cut_into_buckets(const FlatLayout& layout, std::int64_t target_elements);

}  // namespace troupe::plan

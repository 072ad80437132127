#pragma once

#include <cstdint>
#include <iterator>
#include <vector>

#include "runtime/plan/shares.hpp"

namespace troupe::plan {

/// Tensors laid end to end in one flat array, each starting on a 64-byte line.
struct FlatLayout {
  std::vector<Span> places;  ///< in elements, without the padding
  std::int64_t size = 0;     ///< in elements, with it
};

inline FlatLayout lay_out(const std::vector<std::int64_t>& element_counts,
                          std::int64_t element_bytes) {
  const std::int64_t line = 64 / element_bytes;
  FlatLayout layout;
  for (const std::int64_t count : element_counts) {
    layout.places.push_back({layout.size, layout.size + count});
    layout.size += divide_up(count, line) * line;
  }
  return layout;
}

/// Neighbours in a flat layout that are reduced by one call.
struct Bucket {
  Span tensors;
  Span elements;
};

/// Cuts a layout into buckets, closing each as soon as it holds `target_elements`.
inline std::vector<Bucket> cut_into_buckets(const FlatLayout& layout,
                                            std::int64_t target_elements) {
  const std::int64_t tensors = std::ssize(layout.places);
  std::vector<Bucket> buckets;
  Bucket open;
  for (std::int64_t next = 1; next <= tensors; ++next) {
    open.tensors.end = next;
    open.elements.end = next < tensors ? layout.places[next].begin : layout.size;
    if (open.elements.size() >= target_elements || next == tensors) {
      buckets.push_back(open);
      open.tensors.begin = open.tensors.end;
      open.elements.begin = open.elements.end;
    }
  }
  return buckets;
}

}  // namespace troupe::plan

#pragma once

#include <algorithm>

#include "runtime/plan/shares.hpp"

namespace troupe::plan {

/// Ranges begin a multiple of this many elements into a tensor. Vectorised kernels then treat each
/// element as they would in the whole, and so give the same bits.
inline constexpr std::int64_t range_alignment = 64;

/// An array cut into equal ranges. The last may reach past its end.
struct Ranges {
  Ranges(std::int64_t elements, int count)
      : count(count),
        length(divide_up(divide_up(elements, count), range_alignment) * range_alignment) {}

  std::int64_t padded_size() const { return count * length; }
  Span at(int index) const { return {index * length, (index + 1) * length}; }

  int count;
  std::int64_t length;
};

/// The elements of `span` that lie `within` another, counted from the start of that.
inline Span overlap(Span span, Span within) {
  const auto place_of = [&](std::int64_t element) {
    return std::clamp(element, within.begin, within.end) - within.begin;
  };
  return {place_of(span.begin), place_of(span.end)};
}

}  // namespace troupe::plan

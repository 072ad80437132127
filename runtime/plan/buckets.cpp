#include "runtime/plan/buckets.hpp"

#include <iterator>

namespace troupe::plan {

FlatLayout lay_out(const std::vector<std::int64_t>& element_counts, std::int64_t element_bytes) {
  const std::int64_t line = 64 / element_bytes;
  FlatLayout layout;
  for (const std::int64_t count : element_counts) {
    layout.places.push_back({layout.size, layout.size + count});
    layout.size += divide_up(count, line) * line;
  }
  return layout;
}

std::vector<Bucket> cut_into_buckets(const FlatLayout& layout, std::int64_t target_elements) {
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

#include "runtime/tables/protocol.hpp"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "messages/errors.hpp"

namespace troupe::tables {
namespace {

void merge(DenseValues& sum, const DenseValues& more) {
  ensure(sum.values.size() == more.values.size(), "gradients of one table are of one size");
  std::ranges::transform(sum.values, more.values, sum.values.begin(), std::plus());
}

void merge(Rows& sum, const Rows& more) {
  if (more.keys.empty()) return;
  const std::size_t width = more.values.size() / more.keys.size();
  ensure(sum.values.size() == sum.keys.size() * width, "rows of one table are of one width");
  absl::flat_hash_map<Key, std::size_t> places(sum.keys.size());
  for (std::size_t row = 0; row < sum.keys.size(); ++row) places[sum.keys[row]] = row;
  for (std::size_t row = 0; row < more.keys.size(); ++row) {
    const float* values = &more.values[row * width];
    if (const auto known = places.find(more.keys[row]); known != places.end()) {
      float* total = &sum.values[known->second * width];
      for (std::size_t at = 0; at < width; ++at) total[at] += at == slot ? 0 : values[at];
    } else {
      sum.keys.push_back(more.keys[row]);
      sum.values.insert(sum.values.end(), values, values + width);
    }
  }
}

template <class Part>
void merge_by_table(std::vector<Part>& sum, const std::vector<Part>& more) {
  for (const Part& part : more) {
    const auto known = std::ranges::find(sum, part.table, &Part::table);
    known == sum.end() ? sum.push_back(part) : merge(*known, part);
  }
}

}  // namespace

void merge(Gradients& sum, const Gradients& more) {
  merge_by_table(sum.dense, more.dense);
  merge_by_table(sum.sparse, more.sparse);
}

void fold_scales(Push& push) {
  for (auto& [table, values] : push.gradients.dense) {
    const float scale = std::exchange(push.update.dense.at(table).gradient_scale, 1);
    for (float& value : values) value *= scale;
  }
  for (auto& [table, keys, values] : push.gradients.sparse) {
    const float scale = std::exchange(push.update.sparse.at(table).gradient_scale, 1);
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (at % (values.size() / keys.size()) >= push_head) values[at] *= scale;
    }
  }
}

}  // namespace troupe::tables

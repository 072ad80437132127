#pragma once

#include "runtime/tables/protocol.hpp"

namespace troupe::tables {

/// Runs of numbers: run r is `items` from `starts[r]` to `starts[r + 1]`.
struct Runs {
  std::vector<std::int32_t> items;
  std::vector<std::int32_t> starts = {0};
};

/// Some floats for each bag, which lie at these distances.
struct BagValues {
  const float* first = nullptr;
  std::size_t width = 0;
  std::int64_t sample_stride = 0;
  std::int64_t slot_stride = 0;
};

/// Rows that are laid out to be pushed.
struct PushedRows {
  Floats values;
  double squared_norm = 0;  ///< of their gradients
};

/// The keys that a batch has for one table. A bag is those of one sample in one slot. Each key
/// but padding has one row, and the rows of a server lie together.
class KeyIndex {
 public:
  /// A sample has `slot_widths[s]` places for the keys of its slot s.
  KeyIndex(std::span<const Key> keys, std::span<const std::int64_t> slot_widths,
           std::size_t servers);

  std::int64_t rows() const { return std::ssize(keys_); }
  plan::Span rows_of(std::size_t server) const { return {starts_[server], starts_[server + 1]}; }
  std::span<const Key> keys_of(std::size_t server) const {
    return std::span(keys_).subspan(starts_[server], rows_of(server).size());
  }

  const Runs& rows_by_bag() const { return rows_by_bag_; }
  Runs bags_by_row() const;
  /// Given each bag's gradient, which may have no width, and each sample's label.
  PushedRows to_push(const BagValues& gradients, const float* labels) const;

 private:
  void group_by_server();

  std::int32_t slots_;
  Keys keys_;
  std::vector<std::int64_t> starts_;
  Runs rows_by_bag_;
};

}  // namespace troupe::tables

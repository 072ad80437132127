#pragma once

#include "runtime/data/source.hpp"
#include "runtime/tables/protocol.hpp"

namespace troupe::trainers {

/// The keys that a batch has for one table. A bag is those of one sample in one slot. Each key
/// but padding has one row, and the rows of a shard lie together.
class Bags {
 public:
  /// `keys` is on the CPU. The tensors of the other calls may be on any device.
  Bags(const at::Tensor& keys, const std::vector<data::Column>& slots, std::size_t shards);

  std::int64_t rows() const { return std::ssize(keys_); }
  plan::Span rows_of(std::size_t shard) const { return {starts_[shard], starts_[shard + 1]}; }
  std::span<const tables::Key> keys_of(std::size_t shard) const {
    return std::span(keys_).subspan(starts_[shard], rows_of(shard).size());
  }

  /// From [rows, width] to each bag's sum: [samples, slots, width].
  at::Tensor pool(const at::Tensor& rows) const;
  /// The row of each sample's first key in that slot, or zeros: [samples, width].
  at::Tensor first_in(std::int64_t slot, const at::Tensor& rows) const;
  /// The rows to push, given the gradient of what `pool` gave and each sample's label.
  at::Tensor pushed_rows(const at::Tensor& gradient, const float* labels) const;

 private:
  /// Runs of indices: run r is `items` from `starts[r]` to `starts[r + 1]`.
  struct Runs {
    std::vector<std::int32_t> items;
    std::vector<std::int32_t> starts = {0};

    /// For each run, the sum of those rows of `matrix`.
    at::Tensor sum(const at::Tensor& matrix) const;
  };

  std::int64_t samples_;
  std::int64_t slots_;
  tables::Keys keys_;
  std::vector<std::int64_t> starts_;
  Runs rows_by_bag_;
};

}  // namespace troupe::trainers

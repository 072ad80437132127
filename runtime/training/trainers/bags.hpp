#pragma once

#include "runtime/data/source.hpp"
#include "runtime/tables/key_index.hpp"

namespace troupe::training {

/// A batch's keys for one table, and the sums between its rows and its bags.
class Bags : public tables::KeyIndex {
 public:
  /// `keys` is on the CPU. The tensors of the other calls may be on any device.
  Bags(const at::Tensor& keys, const std::vector<data::Column>& slots, std::size_t servers);

  /// From [rows, width] to each bag's sum: [samples, slots, width].
  at::Tensor pool(const at::Tensor& rows) const;
  /// The row of each sample's first key in that slot, or zeros: [samples, width].
  at::Tensor first_in(std::int64_t slot, const at::Tensor& rows) const;
  /// The rows to push, given the gradient of what `pool` gave and each sample's label.
  at::Tensor pushed_rows(const at::Tensor& gradient, const float* labels) const;

 private:
  std::int64_t samples_;
  std::int64_t slots_;
};

}  // namespace troupe::training

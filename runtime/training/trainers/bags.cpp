#include "runtime/training/trainers/bags.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/embedding_bag.h>

#include "runtime/training/trainers/inventory.hpp"

namespace troupe::training {
namespace {

tables::KeyIndex key_index_of(const at::Tensor& keys, const std::vector<data::Column>& slots,
                              std::size_t servers) {
  const at::Tensor whole = keys.to(at::kLong).contiguous();
  std::vector<std::int64_t> widths(slots.size());
  std::ranges::transform(slots, widths.begin(), &data::Column::width);
  return {{static_cast<const tables::Key*>(whole.const_data_ptr()),
           static_cast<std::size_t>(whole.numel())},
          widths,
          servers};
}

/// For each run, the sum of those rows of `matrix`.
at::Tensor sums_of(const tables::Runs& runs, const at::Tensor& matrix) {
  if (runs.items.empty()) return matrix.new_zeros({std::ssize(runs.starts) - 1, matrix.size(1)});
  const auto beside_matrix = [&](const std::vector<std::int32_t>& numbers) {
    return view_of(numbers.data(), {std::ssize(numbers)}, at::kInt).to(matrix.device());
  };
  constexpr std::int64_t sum_mode = 0;
  return std::get<0>(at::embedding_bag(
      matrix.contiguous(), beside_matrix(runs.items), beside_matrix(runs.starts),
      /*scale_grad_by_freq=*/false, sum_mode, /*sparse=*/false, {}, /*include_last_offset=*/true));
}

}  // namespace

Bags::Bags(const at::Tensor& keys, const std::vector<data::Column>& slots, std::size_t servers)
    : KeyIndex(key_index_of(keys, slots, servers)),
      samples_(keys.size(0)),
      slots_(std::ssize(slots)) {}

at::Tensor Bags::pool(const at::Tensor& rows) const {
  return sums_of(rows_by_bag(), rows).view({samples_, slots_, rows.size(1)});
}

at::Tensor Bags::first_in(std::int64_t slot, const at::Tensor& rows) const {
  const auto& [items, starts] = rows_by_bag();
  tables::Runs firsts;
  for (std::int64_t bag = slot; bag < samples_ * slots_; bag += slots_) {
    if (starts[bag] < starts[bag + 1]) firsts.items.push_back(items[starts[bag]]);
    firsts.starts.push_back(static_cast<std::int32_t>(firsts.items.size()));
  }
  return sums_of(firsts, rows);
}

// Summing by row, rather than scattering by bag, needs no atomics and so has one order.
at::Tensor Bags::pushed_rows(const at::Tensor& gradient, const float* labels) const {
  const tables::Floats heads = to_push({}, labels).values;
  return at::cat({view_of(heads.data(), {rows(), tables::push_head}).to(gradient.device()),
                  sums_of(bags_by_row(), gradient.flatten(0, 1))},
                 1);
}

}  // namespace troupe::training

#include "runtime/trainers/bags.hpp"

#include <numeric>

#include <ATen/ops/cat.h>
#include <ATen/ops/embedding_bag.h>
#include <absl/container/flat_hash_map.h>

#include "runtime/trainers/inventory.hpp"

namespace troupe::trainers {

Bags::Bags(const at::Tensor& keys, const std::vector<data::Column>& slots, std::size_t shards)
    : samples_(keys.size(0)), slots_(std::ssize(slots)), starts_(shards + 1) {
  if (keys.numel() > std::numeric_limits<std::int32_t>::max())
    throw InputError("train.batch: a batch may have 2^31 keys at most");
  const at::Tensor whole = keys.to(at::kLong).contiguous();
  const std::int64_t* next = whole.const_data_ptr<std::int64_t>();
  absl::flat_hash_map<tables::Key, std::int32_t> numbers(samples_ * slots_);
  tables::Keys found;
  auto& [items, starts] = rows_by_bag_;
  items.reserve(samples_ * slots_);
  starts.reserve(samples_ * slots_ + 1);
  for (std::int64_t sample = 0; sample < samples_; ++sample) {
    for (const data::Column& slot : slots) {
      for (const tables::Key key : std::span(std::exchange(next, next + slot.width), slot.width)) {
        if (key == tables::padding) continue;
        const auto [entry, is_new] = numbers.try_emplace(key, found.size());
        if (is_new) found.push_back(key);
        items.push_back(entry->second);
      }
      starts.push_back(static_cast<std::int32_t>(items.size()));
    }
  }

  for (const tables::Key key : found) ++starts_[tables::shard_of(key, shards) + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::vector<std::int64_t> free = starts_;
  std::vector<std::int32_t> row_of(found.size());
  keys_.resize(found.size());
  for (std::size_t number = 0; number < found.size(); ++number) {
    row_of[number] = static_cast<std::int32_t>(free[tables::shard_of(found[number], shards)]++);
    keys_[row_of[number]] = found[number];
  }
  for (std::int32_t& item : items) item = row_of[item];
}

at::Tensor Bags::Runs::sum(const at::Tensor& matrix) const {
  if (items.empty()) return matrix.new_zeros({std::ssize(starts) - 1, matrix.size(1)});
  const auto beside_matrix = [&](const std::vector<std::int32_t>& numbers) {
    return view_of(numbers.data(), {std::ssize(numbers)}, at::kInt).to(matrix.device());
  };
  constexpr std::int64_t sum_mode = 0;
  return std::get<0>(at::embedding_bag(matrix.contiguous(), beside_matrix(items),
                                       beside_matrix(starts),
                                       /*scale_grad_by_freq=*/false, sum_mode, /*sparse=*/false, {},
                                       /*include_last_offset=*/true));
}

at::Tensor Bags::pool(const at::Tensor& rows) const {
  return rows_by_bag_.sum(rows).view({samples_, slots_, rows.size(1)});
}

at::Tensor Bags::first_in(std::int64_t slot, const at::Tensor& rows) const {
  const auto& [items, starts] = rows_by_bag_;
  Runs firsts;
  for (std::int64_t bag = slot; bag < samples_ * slots_; bag += slots_) {
    if (starts[bag] < starts[bag + 1]) firsts.items.push_back(items[starts[bag]]);
    firsts.starts.push_back(static_cast<std::int32_t>(firsts.items.size()));
  }
  return firsts.sum(rows);
}

// Summing by row, rather than scattering by bag, needs no atomics and so has one order.
at::Tensor Bags::pushed_rows(const at::Tensor& gradient, const float* labels) const {
  const auto& [items, starts] = rows_by_bag_;
  Runs bags_by_row{std::vector<std::int32_t>(items.size()), std::vector<std::int32_t>(rows() + 1)};
  for (const std::int32_t row : items) ++bags_by_row.starts[row + 1];
  std::partial_sum(bags_by_row.starts.begin(), bags_by_row.starts.end(),
                   bags_by_row.starts.begin());

  std::vector<std::int32_t> free = bags_by_row.starts;
  tables::Floats heads(rows() * tables::push_head);
  std::int32_t bag = 0;
  for (std::int64_t sample = 0; sample < samples_; ++sample) {
    for (std::int64_t slot = 0; slot < slots_; ++slot, ++bag) {
      for (std::int32_t at = starts[bag]; at < starts[bag + 1]; ++at) {
        bags_by_row.items[free[items[at]]++] = bag;
        float* head = &heads[items[at] * tables::push_head];
        if (++head[tables::shows] == 1) head[tables::slot] = static_cast<float>(slot);
        head[tables::clicks] += labels[sample];
      }
    }
  }
  return at::cat({view_of(heads.data(), {rows(), tables::push_head}).to(gradient.device()),
                  bags_by_row.sum(gradient.flatten(0, 1))},
                 1);
}

}  // namespace troupe::trainers

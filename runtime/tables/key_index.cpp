#include "runtime/tables/key_index.hpp"

#include <limits>
#include <numeric>

#include <absl/container/flat_hash_map.h>

namespace troupe::tables {

namespace {

// Rows are short, so that a check for overlap would cost as much as the arithmetic.
void add_to(float* __restrict sums, const float* __restrict values, std::size_t count) {
  for (std::size_t at = 0; at < count; ++at) sums[at] += values[at];
}

void add_squares_to(float* __restrict sums, const float* __restrict values, std::size_t count) {
  for (std::size_t at = 0; at < count; ++at) sums[at] += values[at] * values[at];
}

}  // namespace

KeyIndex::KeyIndex(std::span<const Key> keys, std::span<const std::int64_t> slot_widths,
                   std::size_t shards)
    : slots_(static_cast<std::int32_t>(slot_widths.size())), starts_(shards + 1) {
  if (keys.size() > std::numeric_limits<std::int32_t>::max())
    throw InputError("train.batch: a batch may have 2^31 keys at most");
  const std::size_t places = std::reduce(slot_widths.begin(), slot_widths.end());
  const std::size_t bags = keys.size() / places * slots_;
  auto& [items, starts] = rows_by_bag_;
  items.reserve(bags);
  starts.reserve(bags + 1);

  keys_.reserve(bags);

  absl::flat_hash_map<Key, std::int32_t> rows(bags);
  constexpr std::ptrdiff_t ahead = 8;
  for (auto next = keys.begin(); next != keys.end();) {
    for (const std::int64_t width : slot_widths) {
      for (const auto end = next + width; next != end; ++next) {
        if (*next == padding) continue;
        if (keys.end() - next > ahead) rows.prefetch(next[ahead]);
        const auto fresh = static_cast<std::int32_t>(keys_.size());
        const auto [entry, is_new] = rows.try_emplace(*next, fresh);
        if (is_new) keys_.push_back(*next);
        items.push_back(is_new ? fresh : entry->second);  // a new entry's line may not be here yet
      }
      starts.push_back(static_cast<std::int32_t>(items.size()));
    }
  }
  shards == 1 ? void(starts_[1] = std::ssize(keys_)) : group_by_shard();
}

void KeyIndex::group_by_shard() {
  const std::size_t shards = starts_.size() - 1;
  for (const Key key : keys_) ++starts_[shard_of(key, shards) + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::vector<std::int64_t> free = starts_;
  std::vector<std::int32_t> moved_to(keys_.size());
  Keys grouped(keys_.size());
  for (std::size_t row = 0; row < keys_.size(); ++row) {
    moved_to[row] = static_cast<std::int32_t>(free[shard_of(keys_[row], shards)]++);
    grouped[moved_to[row]] = keys_[row];
  }
  keys_ = std::move(grouped);
  for (std::int32_t& item : rows_by_bag_.items) item = moved_to[item];
}

Runs KeyIndex::bags_by_row() const {
  const auto& [items, starts] = rows_by_bag_;
  Runs runs{std::vector<std::int32_t>(items.size()), std::vector<std::int32_t>(rows() + 1)};
  for (const std::int32_t row : items) ++runs.starts[row + 1];
  std::partial_sum(runs.starts.begin(), runs.starts.end(), runs.starts.begin());
  std::vector<std::int32_t> free = runs.starts;
  for (std::int32_t bag = 0; bag + 1 < std::ssize(starts); ++bag) {
    for (std::int32_t at = starts[bag]; at < starts[bag + 1]; ++at)
      runs.items[free[items[at]]++] = bag;
  }
  return runs;
}

PushedRows KeyIndex::to_push(const BagValues& gradients, const float* labels) const {
  const auto& [items, starts] = rows_by_bag_;
  const std::size_t width = gradients.width;
  PushedRows pushed{Floats(rows() * (push_head + width))};
  // Backwards, so that the slot that a row is left with is its first.
  for (auto bag = std::ssize(starts) - 1, sample = bag / slots_ - 1; sample >= 0; --sample) {
    for (std::int32_t own_slot = slots_; own_slot-- > 0; --bag) {
      const float* gradient =
          gradients.first + sample * gradients.sample_stride + own_slot * gradients.slot_stride;
      for (std::int32_t at = starts[bag - 1]; at < starts[bag]; ++at) {
        float* row = &pushed.values[items[at] * (push_head + width)];
        row[shows] += 1;
        row[clicks] += labels[sample];
        row[slot] = static_cast<float>(own_slot);
        add_to(row + push_head, gradient, width);
      }
    }
  }
  Floats squares(width);
  for (std::size_t at = push_head; at <= pushed.values.size(); at += push_head + width)
    add_squares_to(squares.data(), pushed.values.data() + at, width);
  pushed.squared_norm = std::accumulate(squares.begin(), squares.end(), 0.0);
  return pushed;
}

}  // namespace troupe::tables

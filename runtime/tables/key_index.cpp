#include "runtime/tables/key_index.hpp"

#include <limits>
#include <numeric>

#include <absl/container/flat_hash_map.h>

namespace troupe::tables {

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
  bag_of_item_.reserve(bags);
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
        bag_of_item_.push_back(static_cast<std::int32_t>(starts.size() - 1));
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
  const std::vector<std::int32_t>& items = rows_by_bag_.items;
  Runs runs{std::vector<std::int32_t>(items.size()), std::vector<std::int32_t>(rows() + 1)};
  for (const std::int32_t row : items) ++runs.starts[row + 1];
  std::partial_sum(runs.starts.begin(), runs.starts.end(), runs.starts.begin());
  std::vector<std::int32_t> free = runs.starts;
  for (std::size_t at = 0; at < items.size(); ++at)
    runs.items[free[items[at]]++] = bag_of_item_[at];
  return runs;
}

Floats KeyIndex::push_heads(const float* labels) const {
  Floats heads(rows() * push_head);
  // Backwards, so that the slot that is left is the first.
  for (std::size_t at = bag_of_item_.size(); at-- > 0;) {
    float* head = &heads[rows_by_bag_.items[at] * push_head];
    head[shows] += 1;
    head[clicks] += labels[bag_of_item_[at] / slots_];
    head[slot] = static_cast<float>(bag_of_item_[at] % slots_);
  }
  return heads;
}

}  // namespace troupe::tables

#include "runtime/tables/key_index.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>

#include <absl/container/flat_hash_map.h>

#include "messages/errors.hpp"

namespace troupe::tables {
namespace {

/// For each key, the index of the first that equals it. A hash map would branch on whether a key is
/// new, which no processor can predict. So each key writes its index into a cell, the first one
/// last, and only the few that then find another key in theirs need the map.
std::vector<std::int32_t> firsts_of(const Keys& keys) {
  const auto bits = std::bit_width(keys.size()) + 2;
  const auto cells = std::make_unique_for_overwrite<std::int32_t[]>(std::size_t{1} << bits);
  const auto cell_of = [&](Key key) -> std::int32_t& {
    return cells[key * golden_step >> (64 - bits)];
  };
  const auto count = static_cast<std::int32_t>(keys.size());
  for (std::int32_t index = count; index-- > 0;) cell_of(keys[index]) = index;

  std::vector<std::int32_t> firsts(count);
  absl::flat_hash_map<Key, std::int32_t> displaced(count / 8);
  for (std::int32_t index = 0; index < count; ++index) {
    const Key key = keys[index];
    const std::int32_t first = cell_of(key);
    firsts[index] = keys[first] == key ? first : displaced.try_emplace(key, index).first->second;
  }
  return firsts;
}

/// Leaves each key once, in the order in which they first come. Gives each one's new place.
std::vector<std::int32_t> number_rows(Keys& keys) {
  std::vector<std::int32_t> rows = firsts_of(keys);
  std::int32_t kept = 0;
  for (std::int32_t index = 0; index < std::ssize(keys); ++index) {
    const std::int32_t first = std::exchange(rows[index], kept);
    rows[index] = rows[first];
    keys[kept] = keys[index];
    kept += static_cast<std::int32_t>(first == index);
  }
  keys.resize(kept);
  return rows;
}

// Rows are short, so that a check for overlap would cost as much as the arithmetic.
void add_to(float* __restrict sums, const float* __restrict values, std::size_t count) {
  for (std::size_t at = 0; at < count; ++at) sums[at] += values[at];
}

/// Of the gradients in rows to be pushed. Several rows go at once, so that no sum waits for the
/// last.
template <class Sum>
double squared_norm_of(const Floats& rows, std::size_t row_width) {
  std::vector<Sum> sums(16 * row_width);
  for (std::size_t first = 0; first < rows.size(); first += sums.size()) {
    const std::size_t count = std::min(sums.size(), rows.size() - first);
    for (std::size_t at = 0; at < count; ++at) sums[at] += Sum{rows[first + at]} * rows[first + at];
  }
  double norm = 0;
  for (std::size_t at = 0; at < sums.size(); ++at)
    norm += at % row_width < push_head ? 0 : sums[at];
  return norm;
}

}  // namespace

KeyIndex::KeyIndex(std::span<const Key> keys, std::span<const std::int64_t> slot_widths,
                   std::size_t servers)
    : slots_(static_cast<std::int32_t>(slot_widths.size())), starts_(servers + 1) {
  if (keys.size() > std::numeric_limits<std::int32_t>::max())
    throw InputError("train.batch: a batch may have 2^31 keys at most");
  const std::size_t places = std::reduce(slot_widths.begin(), slot_widths.end());
  const std::size_t bags = keys.size() / places * slots_;
  auto& [items, starts] = rows_by_bag_;
  keys_.resize(keys.size() - std::ranges::count(keys, padding));
  starts.resize(bags + 1);
  std::int32_t taken = 0;
  auto bag_end = starts.begin();
  for (auto next = keys.begin(); next != keys.end();) {
    for (const std::int64_t width : slot_widths) {
      for (const auto end = next + width; next != end; ++next) {
        if (*next != padding) keys_[taken++] = *next;
      }
      *++bag_end = taken;
    }
  }
  items = number_rows(keys_);
  servers == 1 ? void(starts_[1] = std::ssize(keys_)) : group_by_server();
}

void KeyIndex::group_by_server() {
  const std::size_t servers = starts_.size() - 1;
  for (const Key key : keys_) ++starts_[server_of(key, servers) + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::vector<std::int64_t> free = starts_;
  std::vector<std::int32_t> moved_to(keys_.size());
  Keys grouped(keys_.size());
  for (std::size_t row = 0; row < keys_.size(); ++row) {
    moved_to[row] = static_cast<std::int32_t>(free[server_of(keys_[row], servers)]++);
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
  pushed.squared_norm = squared_norm_of<float>(pushed.values, push_head + width);
  if (std::isinf(pushed.squared_norm))
    pushed.squared_norm = squared_norm_of<double>(pushed.values, push_head + width);
  return pushed;
}

}  // namespace troupe::tables

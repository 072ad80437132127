#include "runtime/tables/sparse_table.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <numeric>

#include <absl/container/flat_hash_map.h>

#include "messages/errors.hpp"
#include "runtime/tables/pages.hpp"

namespace troupe::tables {
namespace {

constexpr std::uint32_t no_body = ~std::uint32_t{0};

std::size_t stripe_of(Key key) { return scramble(key) % stripe_count; }

}  // namespace

/// What the map holds of a row. Its vector and state lie apart, so that the map's empty places and
/// the rows with no vector take little.
struct SparseTable::Head {
  float shown = 0;
  float clicked = 0;
  std::uint32_t body = no_body;
  std::int16_t pushed_by = static_cast<std::int16_t>(no_slot);
  std::uint8_t unseen_for = 0;
  bool has_changed = true;
};

struct SparseTable::Stripe {
  using Map = absl::flat_hash_map<Key, Head, absl::Hash<Key>, std::equal_to<Key>,
                                  PageAllocator<std::pair<const Key, Head>>>;

  std::mutex mutex;
  Map heads;
  GrowingFloats bodies;
  std::uint32_t body_count = 0;
  std::vector<std::uint32_t> free_bodies;

  void free_body_of(Head& head) {
    if (head.body != no_body) free_bodies.push_back(std::exchange(head.body, no_body));
  }
};

SparseTable::SparseTable(SparseSpec spec)
    : spec_(std::move(spec)),
      body_width_(spec_.width + spec_.state_width()),
      stripes_(std::make_unique<Stripe[]>(stripe_count)) {}

SparseTable::~SparseTable() = default;

// Each key costs up to three cache misses, one after the other. So the keys go in groups, and each
// miss is started for a whole group before any is waited for.
template <bool makes, class Visit>
void SparseTable::for_each(const Keys& keys, Visit visit) const {
  constexpr std::size_t group = 32;
  std::array<std::size_t, stripe_count + 1> starts{};
  for (const Key key : keys) ++starts[stripe_of(key) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<std::size_t> order(keys.size());
  auto next = starts;
  for (std::size_t index = 0; index < keys.size(); ++index)
    order[next[stripe_of(keys[index])]++] = index;

  for (std::size_t number = 0; number < stripe_count; ++number) {
    Stripe& stripe = stripes_[number];
    const std::scoped_lock lock(stripe.mutex);
    const std::size_t end = starts[number + 1];
    for (std::size_t first = starts[number]; first < end; first += group) {
      const std::size_t count = std::min(group, end - first);
      for (std::size_t at = first + group; at < std::min(end, first + 2 * group); ++at)
        stripe.heads.prefetch(keys[order[at]]);

      std::array<Head*, group> heads{};
      bool has_made = false;
      for (std::size_t at = 0; at < count; ++at) {
        const auto found = stripe.heads.find(keys[order[first + at]]);
        if (found == stripe.heads.end()) continue;
        heads[at] = &found->second;
        __builtin_prefetch(body_of(stripe, *heads[at]));
      }
      for (std::size_t at = 0; at < count; ++at) {
        const std::size_t index = order[first + at];
        has_made = has_made || (makes && !heads[at]);  // which may have moved the others
        visit(stripe, index, has_made ? &stripe.heads[keys[index]] : heads[at]);
      }
    }
  }
}

float* SparseTable::body_of(const Stripe& stripe, const Head& head) const {
  return head.body == no_body ? nullptr : stripe.bodies.data() + head.body * body_width_;
}

void SparseTable::give_body(Stripe& stripe, Head& head) const {
  if (stripe.free_bodies.empty()) {
    if (stripe.body_count == no_body) throw std::bad_alloc();
    stripe.bodies.reserve((stripe.body_count + std::size_t{1}) * body_width_);
    head.body = stripe.body_count++;
  } else {
    head.body = stripe.free_bodies.back();
    stripe.free_bodies.pop_back();
  }
}

void SparseTable::first_vector(Key key, float* vector) const {
  const std::uint64_t start = scramble(scramble(spec_.seed + golden_step) ^ key);
  for (std::size_t column = 0; column < spec_.width; ++column) {
    const auto draw = static_cast<float>(scramble(start + (column + 1) * golden_step) >> 40);
    vector[column] = (draw * 0x1p-23F - 1) * spec_.initial_range;
  }
}

void SparseTable::first_body(Key key, float* body) const {
  first_vector(key, body);
  spec_.rule.reset({body + spec_.width, spec_.state_width()});
}

std::int64_t SparseTable::size() const {
  std::int64_t rows = 0;
  for (Stripe& stripe : std::span(stripes_.get(), stripe_count)) {
    const std::scoped_lock lock(stripe.mutex);
    rows += std::ssize(stripe.heads);
  }
  return rows;
}

Keys SparseTable::keys_in(std::size_t stripe) const {
  ensure(stripe < stripe_count, "a stripe is one of the table's");
  const std::scoped_lock lock(stripes_[stripe].mutex);
  Keys keys;
  keys.reserve(stripes_[stripe].heads.size());
  for (const auto& entry : stripes_[stripe].heads) keys.push_back(entry.first);
  std::ranges::sort(keys);
  return keys;
}

PulledRows SparseTable::pull(const Keys& keys) const {
  const std::size_t width = spec_.width;
  PulledRows rows{Floats(keys.size() * width), Floats(keys.size() * 2)};
  for_each<false>(keys, [&](const Stripe& stripe, std::size_t index, const Head* head) {
    float* vector = &rows.vectors[index * width];
    if (head) {
      rows.counts[2 * index] = head->shown;
      rows.counts[2 * index + 1] = head->clicked;
    }
    if (head && head->body != no_body) {
      std::copy_n(body_of(stripe, *head), width, vector);
    } else if (spec_.vector_threshold == 0 && keys[index] != padding) {
      first_vector(keys[index], vector);
    }
  });
  return rows;
}

template <class Change>
void SparseTable::take(const Rows& rows, Change change) {
  ensure(rows.values.size() == rows.keys.size() * spec_.push_width(),
         "pushed rows are of their table's width");
  ensure(std::ranges::count(rows.keys, padding) == 0, "padding is never pushed");
  for_each<true>(rows.keys, [&](Stripe& stripe, std::size_t index, Head* head) {
    const float* values = &rows.values[index * spec_.push_width()];
    if (spec_.keeps_counts) {
      head->shown += values[shows];
      head->clicked += values[clicks];
    }
    if (spec_.records_slot) head->pushed_by = static_cast<std::int16_t>(values[slot]);
    head->unseen_for = 0;
    head->has_changed = true;
    if (head->body == no_body) {
      if (spec_.vector_threshold > 0 &&
          score_of(head->shown, head->clicked) < spec_.vector_threshold)
        return;
      give_body(stripe, *head);
      first_body(rows.keys[index], body_of(stripe, *head));
    }
    change(body_of(stripe, *head), values + push_head);
  });
}

void SparseTable::push(const Rows& gradients, Stride stride) {
  take(gradients, [&](float* body, const float* gradient) {
    if (spec_.counts_steps()) stride.number = ++body[body_width_ - 1];
    step(spec_.rule, stride, {body, spec_.width}, gradient, body + spec_.width);
  });
}

void SparseTable::add(const Rows& changes) {
  take(changes, [&](float* body, const float* change) {
    std::transform(body, body + spec_.width, change, body, std::plus());
  });
}

Floats SparseTable::read(const Keys& keys) const {
  Floats records(keys.size() * spec_.record_width());
  for_each<false>(keys, [&](const Stripe& stripe, std::size_t index, const Head* found) {
    const Head head = found ? *found : Head();
    float* record = &records[index * spec_.record_width()];
    record[shows] = head.shown;
    record[clicks] = head.clicked;
    record[slot] = head.pushed_by;
    record[unseen] = head.unseen_for;
    record[form] = !found ? absent : head.body == no_body ? counts_only : whole;
    if (record[form] == whole) {
      std::copy_n(body_of(stripe, head), body_width_, record + record_head);
    } else {
      first_body(keys[index], record + record_head);
    }
  });
  return records;
}

void SparseTable::write(const Keys& keys, const Floats& records) {
  ensure(records.size() == keys.size() * spec_.record_width(),
         "records are of their table's width");
  Keys present;
  std::vector<const float*> record_of;
  for (std::size_t index = 0; index < keys.size(); ++index) {
    const float* record = &records[index * spec_.record_width()];
    if (record[form] == absent || keys[index] == padding) continue;
    present.push_back(keys[index]);
    record_of.push_back(record);
  }
  for_each<true>(present, [&](Stripe& stripe, std::size_t index, Head* head) {
    const float* record = record_of[index];
    *head = {record[shows], record[clicks], head->body, static_cast<std::int16_t>(record[slot]),
             static_cast<std::uint8_t>(record[unseen])};
    if (record[form] != whole) return stripe.free_body_of(*head);
    if (head->body == no_body) give_body(stripe, *head);
    std::copy_n(record + record_head, body_width_, body_of(stripe, *head));
  });
}

void SparseTable::shrink() {
  const Shrinking& with = spec_.shrinking;
  for (Stripe& stripe : std::span(stripes_.get(), stripe_count)) {
    const std::scoped_lock lock(stripe.mutex);
    for (auto next = stripe.heads.begin(); next != stripe.heads.end();) {
      const auto row = next++;
      Head& head = row->second;
      head.shown *= with.decay;
      head.clicked *= with.decay;
      const bool is_rare =
          spec_.keeps_counts && score_of(head.shown, head.clicked) < with.least_score;
      if (!is_rare && head.unseen_for++ < with.most_unseen) continue;
      stripe.free_body_of(head);
      stripe.heads.erase(row);
    }
  }
}

void SparseTable::copy_from(const SparseTable& source, bool only_changed) {
  ensure(&source != this && source.spec_.width == spec_.width,
         "a table is copied to another of its width");
  const bool takes_state = source.spec_.rule.method == spec_.rule.method;
  for (std::size_t number = 0; number < stripe_count; ++number) {
    Stripe& from = source.stripes_[number];
    Stripe& to = stripes_[number];
    const std::scoped_lock lock(from.mutex, to.mutex);
    if (!only_changed) {
      to.heads.clear();
      to.free_bodies.clear();
      to.body_count = 0;
    }
    for (const auto& [key, original] : from.heads) {
      if (only_changed && !original.has_changed) continue;
      Head& head = to.heads[key];
      to.free_body_of(head);
      head = {original.shown, original.clicked, no_body, original.pushed_by, original.unseen_for};
      if (original.body == no_body) continue;
      give_body(to, head);
      float* body = body_of(to, head);
      spec_.rule.reset({body + spec_.width, spec_.state_width()});
      std::copy_n(source.body_of(from, original), takes_state ? body_width_ : spec_.width, body);
    }
  }
}

void SparseTable::forget_changes() {
  for (Stripe& stripe : std::span(stripes_.get(), stripe_count)) {
    const std::scoped_lock lock(stripe.mutex);
    for (auto& entry : stripe.heads) entry.second.has_changed = false;
  }
}

}  // namespace troupe::tables

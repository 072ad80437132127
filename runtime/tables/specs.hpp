#pragma once

// What a job's tables are, and which server has what of them.

#include "runtime/plan/shares.hpp"
#include "runtime/tables/rule.hpp"

namespace troupe::tables {

using Key = std::uint64_t;
/// Reads zeros, and is never pushed.
inline constexpr Key padding = 0;

/// SplitMix64's last step. Stored tables do not depend on it, but rows' first values do.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// 2^64 over the golden ratio. Its multiples spread evenly.
inline constexpr std::uint64_t golden_step = 0x9e3779b97f4a7c15;

constexpr std::size_t server_of(Key key, std::size_t servers) {
  return (scramble(key) >> 32) * servers >> 32;
}

/// One variable of the model.
struct DenseSpec {
  std::string name;
  std::vector<std::int64_t> shape;
  std::int64_t size = 0;
  Rule rule;

  /// Data norm's sums are of use only together, so they are not cut.
  plan::Span part_on(int server, int servers) const {
    if (rule.method == Method::sums) return {0, server == 0 ? size : 0};
    return plan::share_of(size, servers, server);
  }
};

/// A whole row is passed on as a record of floats: these, its vector, and its optimizer's state.
enum RecordField : std::size_t { shows, clicks, slot, unseen, form, record_head };
/// The values of `form`. An absent row's record has what a first push would start from.
inline constexpr float absent = 0;
inline constexpr float counts_only = 1;
inline constexpr float whole = 2;

/// A pushed row has a record's first three fields, and then its gradient.
inline constexpr std::size_t push_head = slot + 1;
/// The `slot` of a row that remembers none.
inline constexpr float no_slot = -1;

/// How much a row matters, in floats or in tensors of them.
template <class Counts>
Counts score_of(const Counts& shown, const Counts& clicked) {
  return (shown - clicked) * 0.1F + clicked;
}

struct Shrinking {
  float decay = 1;
  float least_score = 0;
  std::int64_t most_unseen = 0;
};

struct SparseSpec {
  std::string name;
  std::size_t width = 0;
  std::uint64_t seed = 0;
  float initial_range = 0;
  Rule rule;
  bool keeps_counts = true;
  bool records_slot = false;
  float vector_threshold = 0;
  Shrinking shrinking;

  /// Under Adam each row counts its own steps, in the last float of its state.
  bool counts_steps() const { return rule.method == Method::adam; }
  std::size_t state_width() const { return rule.slots() * width + (counts_steps() ? 1 : 0); }
  std::size_t record_width() const { return record_head + width + state_width(); }
  std::size_t push_width() const { return push_head + width; }
};

/// Messages name a table by its place here.
struct Catalogue {
  std::vector<DenseSpec> dense;
  std::vector<SparseSpec> sparse;
};

}  // namespace troupe::tables

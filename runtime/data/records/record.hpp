#pragma once

// What the parsers of CSV and slot files have in common.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/data/records/lines.hpp"
#include "runtime/job/job.hpp"

namespace troupe::data::records {

inline constexpr std::size_t longest_line_bytes = 16 << 20;  ///< and of a CSV row of several lines
inline constexpr std::size_t most_columns = 65'536;
inline constexpr std::size_t most_slot_values = 65'536;
inline constexpr std::size_t most_sample_values = 1 << 20;  ///< once its slots are padded
inline constexpr std::size_t longest_id_bytes = 1024;

/// One instance. It is filled again and again, so that its lists keep their memory.
struct Record {
  std::int64_t line = 0;
  std::int64_t empty_rows_before = 0;  ///< that were left out
  float label = 0;
  std::string label_text;  ///< only if `data.positive` decides the label
  float weight = 1;
  std::string id;
  std::vector<std::vector<float>> dense;         ///< by `data.dense`; empty if missing
  std::vector<std::vector<std::uint64_t>> keys;  ///< by `data.sparse`; none is 0

  void clear(std::size_t dense_slots, std::size_t sparse_slots);
};

/// Reads the next instance of one input, and tells whether there was one. A copy can go on from any
/// mark that was taken between two instances. The job must outlive it.
using Parser = std::function<bool(Lines&, Record&)>;

/// Throws `InputError` unless the job's keys for `csv` or `slots` make sense together.
void check_keys(const job::Job& job);

Parser csv_parser(const job::Job& job, const Input& input);
Parser slot_parser(const job::Job& job);
/// What `data.columns` would list for the job's slot files.
std::vector<std::string> slot_order(const job::Job& job);
/// By `data.kind`.
Parser parser_for(const job::Job& job, const Input& input);

/// Calls `take` for each instance. Throws `InputError`, which names the line and the column.
void read_records(const job::Job& job, const Input& input,
                  const std::function<void(const Record&)>& take);

/// A column or slot that the job names, and what for.
struct Use {
  enum Role { label, dense, sparse, weight, id };

  Role role;
  std::string name;
  std::size_t index = 0;  ///< within `data.dense` or `data.sparse`

  std::string key() const;
};

/// In the order of the roles.
std::vector<Use> uses_of(const job::Data& data);

/// The place, from 0, that a name such as "3" stands for.
std::optional<std::size_t> place_named(std::string_view name);

/// What the job allows a number to be.
class Rules {
 public:
  explicit Rules(const job::Job& job);

  /// Stores a label, a weight or a dense value. Gives the reason if it cannot be one, or null.
  const char* store(const Use& use, float value, Record& record) const {
    if (use.role != Use::dense) return store_scalar(use, value, record);
    record.dense[use.index].push_back(value);
    return nullptr;
  }

 private:
  const char* store_scalar(const Use& use, float value, Record& record) const;

  bool labels_are_probabilities_;
};

}  // namespace troupe::data::records

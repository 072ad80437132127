#pragma once

// The one list of a job's keys. Reading, writing, comparing and suggesting all walk it.

#include <functional>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "runtime/job/job.hpp"

namespace troupe::job {

enum class KeyClass {
  identity,   ///< a run is refused if it differs
  tunable,    ///< may change between starts of one run
  placement,  ///< where things run and lie; free
};

/// An enum, by the names of its values.
struct Choice {
  std::vector<std::string> names;
  std::function<std::size_t()> get;
  std::function<void(std::size_t)> set;
};

/// A table that goes unchecked to the user's code, kept as TOML.
struct FreeTable {
  std::string* text;
};

/// Names that may be written as numbers, as those of columns and the values in them are.
struct Word {
  std::string* text;
};
struct Words {
  std::vector<std::string>* texts;
};

/// Where a key's value is kept. An empty optional, path or list is a key that was left out.
using Slot =
    std::variant<bool*, std::optional<bool>*, std::int64_t*, std::optional<std::int64_t>*, double*,
                 std::optional<double>*, std::string*, Path*, std::vector<std::int64_t>*,
                 std::vector<double>*, std::vector<std::string>*, std::vector<Path>*,
                 std::vector<ParameterGroup>*, std::vector<Stage>*, std::vector<NamedLoss>*,
                 std::map<std::string, std::string>*, std::map<std::string, std::int64_t>*, Period*,
                 Choice, FreeTable, Word, Words>;

/// The numbers that a key takes. A bound can be left out of the range.
struct Range {
  double low = 0;
  double high = std::numeric_limits<double>::max();
  bool above_low = false;
  bool below_high = false;
};

/// A key that means something only while another has one of some values.
struct Condition {
  std::string key;
  std::vector<std::string> values;
};

struct Key {
  std::string name;
  KeyClass key_class;
  Slot slot;
  Range range;
  Condition only_with;
  bool required = false;
  std::function<void()> once_read;  ///< sets the defaults that depend on this key
};

/// The keys, bound to the fields of `job`. Each comes after the key that its condition names.
std::vector<Key> keys_of(Job& job);

/// The keys of one entry of a list or a map, with their names starting in `prefix`.
std::vector<Key> keys_of(ParameterGroup& group, const std::string& prefix);
std::vector<Key> keys_of(Stage& stage, const std::string& prefix);
std::vector<Key> keys_of(NamedLoss& loss, const std::string& prefix);
std::vector<Key> keys_of(Table& table, const std::string& prefix);

/// The value of the word or choice that `condition` names among `keys`.
std::string value_for(const Condition& condition, const std::vector<Key>& keys);

bool holds(const Condition& condition, const std::vector<Key>& keys);

}  // namespace troupe::job

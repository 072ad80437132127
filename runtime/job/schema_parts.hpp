#pragma once

// What the files of the schema share. Private to this folder.

#include "runtime/job/schema.hpp"

namespace troupe::job::schema {

inline constexpr auto identity = KeyClass::identity;
inline constexpr auto tunable = KeyClass::tunable;
inline constexpr auto placement = KeyClass::placement;

inline constexpr Range any{};
inline constexpr Range positive{.above_low = true};
inline constexpr Range fraction{.high = 1, .below_high = true};
inline constexpr Range step_count{1, 1e12};
inline constexpr Range size{1, 1e9};
inline constexpr Range worker_count{1, 100'000};
inline constexpr Range seconds{0.1, 1e7};

template <class Enum>
Choice choice(Enum& value, std::vector<std::string> names) {
  return {std::move(names), [&value] { return static_cast<std::size_t>(value); },
          [&value](std::size_t index) { value = static_cast<Enum>(index); }};
}

inline Key required(Key key) {
  key.required = true;
  return key;
}

inline void append(std::vector<Key>& keys, const std::vector<Key>& more) {
  keys.insert(keys.end(), more.begin(), more.end());
}

/// Holds for every trainer but these.
Condition unless_trainer_is(std::initializer_list<Trainer> trainers);

std::vector<Key> data_keys(Data& data);
/// `[tables]`, `[instance_weights]`, `[copy]` and `[offload]`.
std::vector<Key> table_keys(Job& job);

}  // namespace troupe::job::schema

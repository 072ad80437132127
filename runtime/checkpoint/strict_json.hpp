#pragma once

// JSON from a file that may be damaged. The library takes it too lightly: it builds a document of
// any size, recurses through any depth, and casts any number to any type.

#include <cstdint>
#include <limits>
#include <string_view>

#include <nlohmann/json.hpp>

#include "messages/errors.hpp"
#include "messages/text.hpp"

namespace troupe::checkpoint {

using Json = nlohmann::json;

/// Throws `InputError` if the text is past a limit, which is seen without allocating. If it is not
/// valid JSON, the result `is_discarded`.
inline Json parse_within_limits(std::string_view text) {
  constexpr int deepest = 32;
  constexpr int most_values = 4'000'000;
  int depth = 0;
  int values = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '"') in_string = !in_string;
    if (character == '\\') ++at;
    if (in_string) continue;
    const bool opens = character == '[' || character == '{';
    if (character == ']' || character == '}') --depth;
    if (opens && ++depth > deepest) {
      throw InputError(concat("it is nested deeper than the limit of ", deepest, " levels"));
    }
    if ((opens || character == ',') && ++values > most_values) {
      throw InputError(concat("it holds more than the limit of ", most_values, " values"));
    }
  }
  return Json::parse(text, nullptr, false);
}

/// Throws `InputError` unless the value is a whole number from 0 up that fits the type.
template <class Number>
Number count_in(const Json& value) {
  constexpr std::uint64_t largest = std::numeric_limits<Number>::max();
  if (value.is_number_unsigned() && value.get<std::uint64_t>() <= largest) return value;
  throw InputError(concat(quote(value.dump()), " is not a whole number from 0 to ", largest));
}

}  // namespace troupe::checkpoint

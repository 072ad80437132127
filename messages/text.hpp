#pragma once

#include <sstream>
#include <string>
#include <string_view>

namespace troupe {

/// The parts, as a stream would print them, in one string.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

/// The items of a range with a separator between them.
template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::ostringstream out;
  std::string_view before;
  for (const auto& item : items) {
    out << before << item;
    before = separator;
  }
  return std::move(out).str();
}

/// Text from outside, made safe for a terminal or a log line: control characters are escaped.
std::string printable(std::string_view text);

/// `printable`, in single quotes, and cut short if it is very long.
std::string quote(std::string_view text);

/// "1 worker", "2 workers".
std::string counted(long long count, std::string_view noun);

}  // namespace troupe

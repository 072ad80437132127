#pragma once

#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <optional>
#include <string>
#include <string_view>

#include <sys/ioctl.h>
#include <unistd.h>

#include "messages/text.hpp"

namespace troupe::report {

/// The width of standard output, if that is a terminal that takes escape sequences.
inline std::optional<int> terminal_columns() {
  const char* kind = std::getenv("TERM");
  if (::isatty(STDOUT_FILENO) == 0 || (kind && std::string_view(kind) == "dumb"))
    return std::nullopt;
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// "0:07", "1:02:03".
inline std::string clock_time(double seconds) {
  const auto whole = std::llround(seconds);
  const auto padded = [](long long part) { return concat(std::setfill('0'), std::setw(2), part); };
  const std::string minutes =
      whole < 3600 ? concat(whole / 60) : concat(whole / 3600, ':', padded(whole / 60 % 60));
  return minutes + ':' + padded(whole % 60);
}

}  // namespace troupe::report

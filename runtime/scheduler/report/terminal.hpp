#pragma once

#include <cstdlib>
#include <optional>
#include <string_view>

#include <sys/ioctl.h>
#include <unistd.h>

namespace troupe::report {

/// The width of standard output, if that is a terminal that takes escape sequences.
inline std::optional<int> terminal_columns() {
  const char* kind = std::getenv("TERM");
  if (::isatty(STDOUT_FILENO) == 0 || (kind && std::string_view(kind) == "dumb"))
    return std::nullopt;
  winsize size{};
  return ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace troupe::report

#pragma once

#include <string>
#include <string_view>

namespace troupe::report {

/// "2030-01-31 12:00:00.000 text", in UTC, with a newline.
std::string log_line(std::string_view text);

}  // namespace troupe::report

#pragma once

#include <string>
#include <string_view>

#include "runtime/os/files.hpp"

namespace troupe::report {

/// "2030-01-31 12:00:00.000 text", in UTC, with a newline.
std::string log_line(std::string_view text);

/// To append to. It makes the folder of logs again, if that has been cleared away.
os::OutputFile open_log(const os::Path& file);

}  // namespace troupe::report

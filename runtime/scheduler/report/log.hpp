#pragma once

#include <cmath>
#include <ctime>
#include <iomanip>
#include <string>
#include <string_view>

#include "messages/text.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/host.hpp"

namespace troupe::report {

/// "2030-01-31 12:00:00.000 text", in UTC, with a newline.
inline std::string log_line(std::string_view text) {
  const auto milliseconds = std::llround(os::unix_time() * 1000);
  const std::time_t seconds = milliseconds / 1000;
  std::tm utc{};
  ::gmtime_r(&seconds, &utc);
  return concat(std::put_time(&utc, "%F %T."), std::setfill('0'), std::setw(3), milliseconds % 1000,
                ' ', text, '\n');
}

/// To append to. It makes the folder of logs again, if that has been cleared away.
inline os::OutputFile open_log(const os::Path& file) {
  std::error_code ignored;
  std::filesystem::create_directory(file.parent_path(), ignored);
  return {file, os::OutputFile::Mode::append};
}

}  // namespace troupe::report

#include "runtime/scheduler/report/log.hpp"

#include <cmath>
#include <ctime>
#include <iomanip>

#include "messages/text.hpp"
#include "runtime/os/host.hpp"

namespace troupe::report {

std::string log_line(std::string_view text) {
  const auto milliseconds = std::llround(os::unix_time() * 1000);
  const std::time_t seconds = milliseconds / 1000;
  std::tm utc{};
  ::gmtime_r(&seconds, &utc);
  return concat(std::put_time(&utc, "%F %T."), std::setfill('0'), std::setw(3), milliseconds % 1000,
                ' ', text, '\n');
}

os::OutputFile open_log(const os::Path& file) {
  std::error_code ignored;
  std::filesystem::create_directory(file.parent_path(), ignored);
  return {file, os::OutputFile::Mode::append};
}

}  // namespace troupe::report

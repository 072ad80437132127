#pragma once

#include <cmath>
#include <iomanip>
#include <string>

#include "messages/text.hpp"

namespace troupe::report {

/// "0:07", "1:02:03".
inline std::string clock_time(double seconds) {
  const auto whole = std::llround(seconds);
  const auto padded = [](long long part) { return concat(std::setfill('0'), std::setw(2), part); };
  const std::string minutes =
      whole < 3600 ? concat(whole / 60) : concat(whole / 3600, ':', padded(whole / 60 % 60));
  return minutes + ':' + padded(whole % 60);
}

}  // namespace troupe::report

#pragma once

#include <cmath>
#include <filesystem>

namespace troupe::os {

struct GroupLimits {
  double cores = INFINITY;
  double memory_bytes = INFINITY;
};

/// The least that this process's control groups and those above them allow, in version 1 or 2.
/// `root` is what holds proc/ and sys/.
GroupLimits control_group_limits(const std::filesystem::path& root = "/");

}  // namespace troupe::os

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>

#include "runtime/os/host.hpp"

namespace troupe::os {
namespace {

namespace fs = std::filesystem;

/// Where there is no limit, a file is missing, or holds "max" or -1.
void lower_to_those_in(const fs::path& group, GroupLimits& limits) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, quota / period);
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    double bytes = 0;
    std::ifstream(group / name) >> bytes;
    if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

GroupLimits control_group_limits(const fs::path& root) {
  GroupLimits limits;
  const auto read = [&](const std::string& mount, fs::path group) {
    for (;; group = group.parent_path()) {
      lower_to_those_in(root / "sys/fs/cgroup" / mount / group.relative_path(), limits);
      if (!group.has_relative_path()) break;
    }
  };
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    // Version 2 lists none. Version 1 mounts them under their list, in any order, or one by one.
    read(controllers, group);
    std::istringstream names(controllers);
    for (std::string name; std::getline(names, name, ',');) read(name, group);
  }
  return limits;
}

}  // namespace troupe::os

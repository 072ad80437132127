#include "runtime/os/host.hpp"

#include "runtime/os/scratch.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tests {
namespace {

namespace fs = std::filesystem;

void write(const fs::path& file, std::string_view text) {
  fs::create_directories(file.parent_path());
  os::replace_file(file, text);
}

TEST_CASE("the least limit of a control group and those above it counts") {
  const os::ScratchFolder root;
  const fs::path groups = root.path() / "sys/fs/cgroup";
  CHECK(std::isinf(os::control_group_limits(root.path()).memory_bytes));

  SUBCASE("version 2") {
    write(root.path() / "proc/self/cgroup", "0::/job/step\n");
    write(groups / "job/cpu.max", "150000 100000\n");
    write(groups / "job/memory.max", "4096\n");
    write(groups / "job/step/cpu.max", "max 100000\n");
    write(groups / "job/step/memory.max", "max\n");
  }
  SUBCASE("version 1") {
    write(root.path() / "proc/self/cgroup", "5:memory:/job\n4:cpuacct,cpu:/job\n");
    write(groups / "cpuacct,cpu/cpu.cfs_quota_us", "-1\n");
    write(groups / "cpuacct,cpu/job/cpu.cfs_quota_us", "150000\n");
    write(groups / "cpuacct,cpu/job/cpu.cfs_period_us", "100000\n");
    write(groups / "memory/memory.limit_in_bytes", "9223372036854771712\n");
    write(groups / "memory/job/memory.limit_in_bytes", "4096\n");
  }
  const os::GroupLimits limits = os::control_group_limits(root.path());
  CHECK(limits.cores == 1.5);
  CHECK(limits.memory_bytes == 4096);
}

TEST_CASE("this process's work counts as its own, and as that of its cores") {
  const os::CoreTimes before = os::core_times();
  os::CoreTimes after = before;
  while (after.own_seconds < before.own_seconds + 0.1) after = os::core_times();
  CHECK(after.cores >= os::usable_cores());
  CHECK(after.busy_seconds > before.busy_seconds);
}

TEST_CASE("a sweep removes this host's leftovers, and no other host's") {
  const os::ScratchFolder live;
  const fs::path left = fs::path(live.path()) += "-left";
  std::string name = live.path().filename();
  const fs::path foreign = live.path().parent_path() / name.insert(name.rfind('-'), "0");
  for (const fs::path& folder : {live.path(), left, foreign}) write(folder / "part", "bytes");
  os::ScratchFolder::sweep();
  CHECK(fs::exists(live.path()));
  CHECK(!fs::exists(left));
  CHECK(fs::remove_all(foreign) == 2);
}

}  // namespace
}  // namespace troupe::tests

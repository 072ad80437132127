#include "runtime/os/host.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <ctime>
#include <fstream>
#include <sstream>
#include <thread>

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/os/files.hpp"

namespace troupe::os {

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (::gethostname(name.data(), name.size() - 1) != 0) throw_system_error("gethostname");
  return name.data();
}

namespace {

std::uint64_t hash_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

}  // namespace

std::uint64_t machine_id() {
  std::string identity;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), identity);
  std::error_code absent;
  for (const char* space : {"/proc/self/ns/net", "/proc/self/ns/pid"}) {
    identity += std::filesystem::read_symlink(space, absent);
  }
  return hash_of(identity);
}

std::uint64_t core_set_id() {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  return hash_of({reinterpret_cast<const char*>(&allowed), sizeof allowed});
}

void allow_many_connections() {
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &limit);
  }
}

int usable_cores() {
  cpu_set_t allowed;
  const int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(
      static_cast<int>(std::min<double>(cores, std::ceil(control_group_limits().cores))), 1);
}

CoreTimes core_times() {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  CoreTimes times{.cores = CPU_COUNT(&allowed),
                  .own_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC};
  std::ifstream file("/proc/stat");
  std::string line;
  std::getline(file, line);  // the sum of all cores
  while (std::getline(file, line) && line.starts_with("cpu")) {
    std::istringstream fields(line.substr(3));
    int core = 0;
    fields >> core;
    // user, nice, system, idle, waiting for a disk, two kinds of interrupts, and stolen
    for (const bool is_busy : {true, true, true, false, false, true, true, true}) {
      double ticks = 0;
      if (fields >> ticks && is_busy && CPU_ISSET(core, &allowed))
        times.busy_seconds += ticks / static_cast<double>(::sysconf(_SC_CLK_TCK));
    }
  }
  return times;
}

std::int64_t memory_bytes() { return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE); }

std::int64_t usable_memory_bytes() {
  return static_cast<std::int64_t>(
      std::min(static_cast<double>(memory_bytes()), control_group_limits().memory_bytes));
}

std::filesystem::path own_program() {
  constexpr std::string_view replaced = " (deleted)";  // as after an upgrade
  std::string path = std::filesystem::read_symlink("/proc/self/exe");
  if (path.ends_with(replaced)) path.resize(path.size() - replaced.size());
  return path;
}

bool is_running(int pid) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos && status[name_end + 2] != 'Z' &&
         status[name_end + 2] != 'X';
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void keep_freed_memory() {
  constexpr int largest_mmap_threshold = 32 << 20;  // glibc refuses more
  ::mallopt(M_MMAP_THRESHOLD, largest_mmap_threshold);
  ::mallopt(M_TRIM_THRESHOLD, 1 << 30);
  // A thread's own arena unmaps its empty heaps whatever the trim threshold, unless padded so.
  ::mallopt(M_TOP_PAD, 64 << 20);
}

void return_freed_memory() { ::malloc_trim(0); }

std::int64_t allocated_bytes() {
  const struct mallinfo2 use = ::mallinfo2();
  return static_cast<std::int64_t>(use.uordblks + use.hblkhd);
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

void prefer_huge_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t huge_page_bytes = 2 << 20;
  if (!std::align(huge_page_bytes, huge_page_bytes, memory, bytes)) return;
  ::madvise(memory, bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
}

}  // namespace troupe::os

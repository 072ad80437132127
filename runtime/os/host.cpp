#include "runtime/os/host.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cmath>
#include <fstream>
#include <memory>
#include <thread>

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/os/files.hpp"

namespace troupe::os {

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (::gethostname(name.data(), name.size() - 1) != 0) throw_system_error("gethostname");
  return name.data();
}

int usable_cores() {
  cpu_set_t allowed;
  int cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : static_cast<int>(std::thread::hardware_concurrency());
  double quota = 0;
  double period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {  // "max" if there is none
    cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  }
  return std::max(cores, 1);
}

std::int64_t memory_bytes() { return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE); }

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

bool is_running(int pid) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), status);
  const std::size_t name_end = status.rfind(") ");
  return name_end != std::string::npos && status[name_end + 2] != 'Z' && status[name_end + 2] != 'X';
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

void prefer_huge_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t huge_page_bytes = 2 << 20;
  if (!std::align(huge_page_bytes, huge_page_bytes, memory, bytes)) return;
  ::madvise(memory, bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
}

}  // namespace troupe::os

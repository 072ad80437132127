#pragma once

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <string>

namespace troupe::os {

std::string host_name();

/// Equal in processes that have one kernel, network and table of processes, and so are on one host.
std::uint64_t machine_id();

/// Equal in processes that may run on the same cores.
std::uint64_t core_set_id();

/// Raises the limit on open files as far as it goes, as each connection takes three.
void allow_many_connections();

/// The cores that this process may run on, or its control group's quota if that is less.
int usable_cores();

struct CoreTimes {
  int cores = 0;            ///< that this process may run on
  double busy_seconds = 0;  ///< of all those, with anything
  double own_seconds = 0;   ///< of this process
};

CoreTimes core_times();

std::int64_t memory_bytes();
/// That, or the limit of this process's control group if that is less.
std::int64_t usable_memory_bytes();

/// The running program's own file.
std::filesystem::path own_program();

/// Whether this host has such a process, other than one that has ended and waits to be reaped.
bool is_running(int pid);

/// Seconds since 1970.
double unix_time();

/// Makes the allocator keep large freed blocks. Autograd frees and allocates the same ones in every
/// step, and by default each would go back to the system and be faulted in again.
void keep_freed_memory();

/// Gives those back, once they will not be asked for again.
void return_freed_memory();

/// Of this process: what its allocator has handed out, and all that it has in memory.
std::int64_t allocated_bytes();
std::int64_t resident_bytes();

/// A hint, for the whole huge pages within this memory.
void prefer_huge_pages(void* memory, std::size_t bytes);

struct GroupLimits {
  double cores = INFINITY;
  double memory_bytes = INFINITY;
};

/// The least that this process's control groups and those above them allow, in version 1 or 2.
/// `root` is what holds proc/ and sys/.
GroupLimits control_group_limits(const std::filesystem::path& root = "/");

}  // namespace troupe::os

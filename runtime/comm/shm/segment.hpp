#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "runtime/comm/backend.hpp"
#include "runtime/os/descriptor.hpp"

namespace troupe::comm::shm {

/// One rank's hold on the memory that it shares with the other ranks of its host.
struct Segment {
  std::shared_ptr<std::byte> memory;
  std::vector<int> members;  ///< their ranks in the whole group
  int index = 0;             ///< this rank's place among them

  /// The writing end of a pipe that carries nothing. The kernel closes it however this rank ends.
  os::Descriptor heartbeat;
  /// By member, the reading end of its pipe.
  std::vector<os::Descriptor> lifelines;

  /// Whether that member has died or closed its group. A frozen one has done neither.
  bool is_gone(int member) const;
};

/// The same on every rank of the group: either each host has its segment, or none has.
struct Sharing {
  Segment segment;       ///< without memory on a rank that is alone on its host
  std::string obstacle;  ///< why not, or empty
};

/// Gives the ranks of each host of `options.hosts` a segment. It has no name in any file system,
/// so it ends with its last process, and all of its pages are reserved. All ranks call this.
Sharing share_memory(const GroupOptions& options, Clock::time_point deadline);

}  // namespace troupe::comm::shm

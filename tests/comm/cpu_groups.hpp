#pragma once

#include <string>

#include "messages/text.hpp"
#include "runtime/comm/cpu_backend.hpp"
#include "tests/comm/threads.hpp"

namespace troupe::comm::testing {

/// One of the three kinds of CPU group.
struct CpuGroup {
  const char* transport;
  CpuTransport request;
  int hosts;

  /// Ranks are dealt to the hosts in turn, so a host's ranks are not contiguous.
  GroupOptions options(int ranks, Progress progress = Progress::caller) const {
    auto options = options_for(ranks, progress);
    for (int rank = 0; rank < ranks; ++rank) options.hosts[rank] = troupe::concat(rank % hosts);
    return options;
  }

  std::unique_ptr<Group> operator()(const GroupOptions& options) const {
    return make_cpu_backend(request)->connect(options);
  }
};

inline constexpr CpuGroup over_shm = {"shm", CpuTransport::shm, 1};
inline constexpr CpuGroup over_gloo = {"gloo", CpuTransport::gloo, 1};
inline constexpr CpuGroup two_level = {"shm+gloo", CpuTransport::automatic, 2};

/// Runs a test's body as a subcase for each of them.
inline void for_each_cpu_group(const std::function<void(const CpuGroup&)>& body) {
  for (const auto& kind : {over_shm, over_gloo, two_level}) {
    SUBCASE(kind.transport) { body(kind); }
  }
}

}  // namespace troupe::comm::testing

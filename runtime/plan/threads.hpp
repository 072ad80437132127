#pragma once

#include <algorithm>

namespace troupe::plan {

/// Over a stretch of time, in cores.
struct CoreUse {
  double own = 0;   ///< what this process ran on
  double idle = 0;  ///< what nobody ran on, of the `cores`
  int cores = 1;    ///< that this process may run on
};

/// The threads of an operation wait for each other, so one that has no core holds up all of them.
/// Where no core is idle, a worker therefore keeps only as many as it got cores. Where one is, it
/// takes its share of those.
inline int threads_for(const CoreUse& use, int current, int planned) {
  constexpr double slack = 0.25;  // for the job's scheduler, and for the coarse measurement
  if (use.idle + slack < 1)
    return std::clamp(static_cast<int>(use.own + use.idle + slack), 1, current);
  const int sharers = std::max(1, use.cores / planned);
  return std::min(planned, current + std::max(1, static_cast<int>(use.idle / sharers + slack)));
}

}  // namespace troupe::plan

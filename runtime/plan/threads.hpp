#pragma once

#include <algorithm>
#include <cmath>

namespace troupe::plan {

/// Over a stretch of time, in cores.
struct CoreUse {
  double own = 0;   ///< what this process ran on
  double idle = 0;  ///< what nobody ran on, of the `cores`
  int cores = 1;    ///< that this process may run on
};

/// The threads of an operation wait for each other, so one that has no core holds up all of them.
/// A worker therefore keeps no more than the cores that it got, and its share of those that were
/// idle. It ignores small changes, which come from the job's other processes.
inline int threads_for(const CoreUse& use, int current, int planned) {
  constexpr double slack = 0.25;
  const int sharers = std::max(1, use.cores / planned);
  const int fitting =
      std::clamp(static_cast<int>(use.own + use.idle / sharers + slack), 1, planned);
  return fitting < current && 16 * fitting > 15 * current ? current : fitting;
}

}  // namespace troupe::plan

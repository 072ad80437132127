#pragma once

// Under `Progress::caller` nobody but the calling thread moves an operation on. So while that
// thread waits on one group it must serve its other groups too, or two ranks that wait in different
// orders would deadlock.

#include <chrono>
#include <memory>

namespace troupe::comm {

/// In order of activity.
enum class Motion { idle, stalled, moved };

/// A group's operations in flight.
class Errand {
 public:
  virtual ~Errand() = default;
  /// Does a bounded amount of work, and never waits for a peer.
  virtual Motion advance() = 0;
};

/// How long a thread may sleep while one of its errands is stalled.
inline constexpr std::chrono::microseconds errand_interval{100};

/// Puts `errand` on this thread's list, where it stays until it is idle.
void adopt_errand(const std::shared_ptr<Errand>& errand);

/// Advances each of this thread's errands once, and returns the most activity among them.
Motion run_errands(const Errand* except = nullptr);

}  // namespace troupe::comm

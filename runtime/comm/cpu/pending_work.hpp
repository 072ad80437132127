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
class PendingWork {
 public:
  virtual ~PendingWork() = default;
  /// Does a bounded amount of work, and never waits for a peer.
  virtual Motion advance() = 0;
};

/// How long a thread may sleep while some of its pending work is stalled.
inline constexpr std::chrono::microseconds pending_work_interval{100};

/// Puts `work` on this thread's list, where it stays until it is idle.
void add_pending_work(const std::shared_ptr<PendingWork>& work);

/// Advances all of this thread's pending work once, and returns the most activity in it.
Motion advance_pending_work(const PendingWork* except = nullptr);

}  // namespace troupe::comm

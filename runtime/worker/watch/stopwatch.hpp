#pragma once

#include <chrono>
#include <utility>
#include <vector>

#include "runtime/worker/watch/readings.hpp"

namespace troupe::watch {

struct Task {
  Work work = Work::other;
  int layer = -1;  ///< its place in the model, if it is one layer's work
};

/// Gives each moment of one thread's time to exactly one task.
class Stopwatch {
 public:
  using Clock = std::chrono::steady_clock;

  struct Stretch {
    Task task;
    Clock::time_point start;
    Clock::time_point end;

    double seconds() const { return std::chrono::duration<double>(end - start).count(); }
  };

  /// The time since the last turn is nobody's.
  void restart() { since_ = Clock::now(); }

  /// Returns the task that ends.
  Task turn_to(Task next) {
    const Clock::time_point now = Clock::now();
    stretches_.push_back({task_, std::exchange(since_, now), now});
    return std::exchange(task_, next);
  }

  Task task() const { return task_; }
  Clock::time_point last_turn() const { return since_; }
  std::vector<Stretch> take() { return std::exchange(stretches_, {}); }

 private:
  Task task_;
  Clock::time_point since_ = Clock::now();
  std::vector<Stretch> stretches_;
};

}  // namespace troupe::watch

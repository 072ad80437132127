#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "runtime/scheduler/actions.hpp"

namespace troupe::scheduler {

/// How fast a generation's steps finish.
class Pace {
 public:
  /// How much training the grants stay ahead by.
  static constexpr std::chrono::milliseconds lead{250};

  Pace(Step step, Instant now) : older_{now, step}, newer_(older_), latest_(older_) {}

  void record(Step finished, Instant now) {
    recent_.push_back({now, latest_.step});
    while (recent_.front().time < now - lead) recent_.pop_front();
    // While the window itself holds the workers back, this doubles with each round trip.
    window_ = std::max(smallest_window, finished - recent_.front().step);
    step_time_ = Seconds(now - latest_.time) / static_cast<double>(finished - latest_.step);
    latest_ = {now, finished};
    if (now - newer_.time >= std::chrono::seconds(1)) older_ = std::exchange(newer_, latest_);
  }

  /// How many steps to grant beyond the finished: as many as finish within the lead.
  Step window() const { return window_; }
  /// Of the latest steps.
  Seconds step_time() const { return step_time_; }

  double steps_per_second(Instant now) const {
    const double seconds = Seconds(now - older_.time).count();
    return seconds > 0 ? static_cast<double>(latest_.step - older_.step) / seconds : 0;
  }

 private:
  static constexpr Step smallest_window = 2;

  struct Mark {
    Instant time;
    Step step;
  };

  Mark older_;
  Mark newer_;
  Mark latest_;
  std::deque<Mark> recent_;  ///< when a run of steps finished, and the step before it
  Step window_ = smallest_window;
  Seconds step_time_{};
};

}  // namespace troupe::scheduler

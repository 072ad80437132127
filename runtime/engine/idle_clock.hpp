#pragma once

#include <chrono>

namespace troupe::engine {

/// Measures which share of a step the device's thread spends on its peers.
class IdleClock {
 public:
  void restart() {
    start_ = Clock::now();
    idle_ = {};
  }

  /// Calls `wait`, and counts the time that it takes.
  template <class Wait>
  auto during(Wait wait) {
    const Lap lap{idle_, Clock::now()};
    return wait();
  }

  double share() const { return std::chrono::duration<double>(idle_) / (Clock::now() - start_); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Lap {
    Clock::duration& total;
    Clock::time_point start;

    ~Lap() { total += Clock::now() - start; }
  };

  Clock::time_point start_;
  Clock::duration idle_{};
};

}  // namespace troupe::engine

#pragma once

#include <algorithm>
#include <chrono>
#include <memory>

#include "runtime/device/device.hpp"

namespace troupe::training {

/// Measures which share of a step a device spends on its peers. The device does the timing, as the
/// host's waits would count a slow GPU's own work as idleness.
class IdleClock {
 public:
  explicit IdleClock(device::Device& device) : timer_(device.make_timer()) {}

  void restart() {
    start_ = comm::Clock::now();
    idle_ = {};
    timer_->take();
  }

  /// Calls `wait`, and counts the time that it takes. Waits do not nest.
  template <class Wait>
  auto during(Wait wait) {
    timer_->start();
    const Lap lap{*timer_};
    return wait();
  }

  double share() const {
    idle_ += timer_->take();
    return std::min(1.0, idle_ / (comm::Clock::now() - start_));
  }

 private:
  struct Lap {
    device::Timer& timer;

    ~Lap() { timer.stop(); }
  };

  std::unique_ptr<device::Timer> timer_;
  comm::Clock::time_point start_;
  mutable std::chrono::duration<double> idle_{};
};

}  // namespace troupe::training

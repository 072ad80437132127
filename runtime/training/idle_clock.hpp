#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "runtime/device/device.hpp"

namespace troupe::training {

/// Measures which share of a step a device spends on its peers. The device does the timing, as the
/// host's waits would count a slow GPU's own work as idleness.
class IdleClock {
 public:
  explicit IdleClock(device::Device& device) : timer_(device.make_timer()) {}

  /// If the last step was ended, the time since counts as idle in this one.
  void restart() {
    const comm::Clock::time_point now = comm::Clock::now();
    start_ = std::exchange(end_, std::nullopt).value_or(now);
    idle_ = now - start_ - std::exchange(busy_between_, {});
    timer_->take();
  }

  /// Gives the step's seconds.
  double end_step() {
    return std::chrono::duration<double>(end_.emplace(comm::Clock::now()) - start_).count();
  }

  /// Calls `work` between two steps, and does not count that time as idle.
  template <class Work>
  auto between_steps(Work work) {
    const comm::Clock::time_point start = comm::Clock::now();
    auto result = work();
    if (end_) busy_between_ += comm::Clock::now() - start;
    return result;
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
  std::optional<comm::Clock::time_point> end_;
  comm::Clock::duration busy_between_{};
  mutable std::chrono::duration<double> idle_{};
};

}  // namespace troupe::training

#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>

#include "messages/ids.hpp"
#include "runtime/job/sections/optimizer.hpp"

namespace troupe::job {

/// The rate of `step`, in a run of `last_step` steps, for a group whose `lr` is `peak`.
inline double learning_rate(const Optimizer& optimizer, double peak, Step step, Step last_step) {
  const Step warmup = optimizer.warmup_steps;
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);

  const Step elapsed = step - 1 - warmup;
  const double progress = static_cast<double>(elapsed) / static_cast<double>(last_step - warmup);
  const double lowest = std::min(optimizer.min_lr, peak);
  switch (optimizer.schedule) {
    case RateSchedule::constant:
      break;
    case RateSchedule::linear:
      return std::lerp(peak, lowest, progress);
    case RateSchedule::cosine:
      return std::lerp(lowest, peak, (1 + std::cos(std::numbers::pi * progress)) / 2);
    case RateSchedule::step:
      return std::max(lowest, peak * std::pow(optimizer.gamma, elapsed / optimizer.step_size));
  }
  return peak;
}

}  // namespace troupe::job

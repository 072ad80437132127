#pragma once

#include <algorithm>
#include <cstdint>

#include "messages/plan.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::plan {

/// Where each step of a run falls. It is the same for any number of workers.
struct Timeline {
  std::int64_t samples = 1;
  std::int64_t batch = 1;
  Step last_step = 0;
  Step evaluation_period = 0;  ///< 0 without a test set

  Step steps_per_epoch() const { return divide_up(samples, batch); }

  /// Where the batch of `step` starts.
  Cursor cursor_of(Step step) const {
    return {(step - 1) / steps_per_epoch() + 1, (step - 1) % steps_per_epoch() * batch};
  }

  std::int64_t samples_of(Step step) const {
    return std::min(batch, samples - cursor_of(step).offset);
  }

  bool ends_epoch(Step step) const { return step % steps_per_epoch() == 0; }

  bool evaluates_after(Step step) const {
    return evaluation_period > 0 && (step % evaluation_period == 0 || step == last_step);
  }

  /// The first step, from `step` on, that something other than the next step follows.
  Step next_boundary(Step step) const {
    const auto next_multiple = [&](Step period) { return divide_up(step, period) * period; };
    const Step boundary = std::min(last_step, next_multiple(steps_per_epoch()));
    return evaluation_period > 0 ? std::min(boundary, next_multiple(evaluation_period)) : boundary;
  }
};

}  // namespace troupe::plan

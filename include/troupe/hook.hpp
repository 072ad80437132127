#pragma once

#include <cstdint>
#include <functional>

namespace troupe {

/// A step that this worker has just taken.
struct StepInfo {
  std::int64_t step = 0;  ///< from 1
  double loss = 0;
  double gradient_norm = 0;  ///< before clipping
  bool was_skipped = false;  ///< as non-finite, or with no target to learn from
  int rank = 0;              ///< of this worker; it may change in a recovery
  int workers = 1;
};

/// A worker calls it after each step, never from two threads at once, and waits for it.
using StepHook = std::function<void(const StepInfo&)>;

}  // namespace troupe

#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "runtime/plan/schedule.hpp"

namespace troupe::plan {

class ScheduleError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// How a step would go if all chunks were equally fast and transfers took no time. A forward pass
/// takes one unit, and so does each half of a backward pass.
struct ScheduleTiming {
  struct Stage {
    std::vector<Span> times;  ///< of each instruction
    std::int64_t busy = 0;
    int most_in_flight = 0;  ///< forward passes whose memory it holds at once
  };

  std::vector<Stage> stages;
  std::int64_t length = 0;

  double idle_share(int stage) const {
    return 1 - static_cast<double>(stages[stage].busy) / static_cast<double>(length);
  }
};

/// Runs the lists of all stages against each other, with no tensors. Sends do not wait, but for a
/// flush; a receive waits for its send; each link delivers in order. Since an instruction that can
/// run stays able to, one run that ends proves that no timing deadlocks.
///
/// Throws `ScheduleError`, which says who waits for what, on a deadlock, a transfer out of order,
/// or work that is repeated or left half done.
ScheduleTiming time_schedule(const Pipeline& pipeline, const std::vector<Instructions>& lists);

}  // namespace troupe::plan

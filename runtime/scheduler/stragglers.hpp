#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/scheduler/actions.hpp"

namespace troupe::scheduler {

/// Finds the rank that the others wait for, of those that report steps. Whether they share each
/// step or are dealt one in turn, all go at one pace, so it is the one that is idle least.
class Stragglers {
 public:
  explicit Stragglers(int ranks) : idleness_(ranks) {}

  /// What to tell the user, once for each rank that stands out in two stretches in a row.
  std::optional<std::string> record(const one_step_done& report, Instant now);

 private:
  struct Idleness {
    double idle_seconds = 0;
    double seconds = 0;
    Step steps = 0;
    std::optional<double> latest_time;  ///< of a step, on the rank's own clock
  };

  std::optional<std::string> end_stretch();

  std::vector<Idleness> idleness_;  ///< by rank, in this stretch
  std::size_t well_measured_ = 0;   ///< how many ranks have enough steps in it
  std::optional<Instant> start_;
  std::optional<int> suspect_;
  std::set<int> named_;
};

}  // namespace troupe::scheduler

#pragma once

// Who waits for whom, worked out from what each rank says it is doing.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "messages/state.hpp"

namespace troupe::scheduler {

/// "worker 2", "workers 0, 1, 5", or the first few and how many more.
std::string name_numbers(const std::string& noun, const std::set<int>& ranks);
inline std::string name_workers(const std::set<int>& ranks) {
  return name_numbers("worker", ranks);
}

/// "computing", "in the vote".
std::string describe(const Activity& activity);

/// By rank: "computing", or "waiting in the vote for worker 2".
std::vector<std::string> describe_waits(const std::vector<Activity>& ranks, const Mesh& mesh);

/// "workers 0, 1: waiting in the vote for worker 2; worker 2: computing". None if nobody waits.
std::optional<std::string> describe_stall(const std::vector<Activity>& ranks, const Mesh& mesh);

}  // namespace troupe::scheduler

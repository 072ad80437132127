#pragma once

#include <vector>

#include "messages/plan.hpp"

namespace troupe::plan {

/// The groups that `rank` is in, by index, with no ids yet. The job's own comes first; any other
/// with a single member is left out.
std::vector<GroupPlan> groups_of(const Mesh& mesh, int rings, int rank);

std::vector<int> ranks_in(const GroupPlan& group);

}  // namespace troupe::plan

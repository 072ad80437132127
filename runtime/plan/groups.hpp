#pragma once

#include <set>
#include <vector>

#include "messages/plan.hpp"

namespace troupe::plan {

/// The groups that a worker is in, by index, with no ids yet. The job's own comes first; any other
/// with a single member is left out.
std::vector<GroupPlan> groups_of(const WorkerPlan& worker, int rings);

int size_of(const GroupPlan& group, const Mesh& mesh);

/// The ranks of one of that worker's groups.
std::vector<int> ranks_in(const GroupPlan& group, const WorkerPlan& worker);

/// The ranks that a worker sends tensors to.
std::set<int> neighbours_of(const WorkerPlan& worker);

}  // namespace troupe::plan

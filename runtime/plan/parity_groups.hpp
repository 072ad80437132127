#pragma once

#include <vector>

#include "messages/plan.hpp"

namespace troupe::plan {

// Which ranks keep parity of each other's state. The groups take a stage's replicas in turn, or
// with one replica its ranks. Neighbours, which tend to share a host, so fall into different
// groups.

/// As few as give each at most 8 ranks, and a host each if that can be. 0 where a rank is alone.
int count_parity_groups(const Mesh& mesh, const std::vector<HostRun>& hosts);

/// In order, and with `rank` itself.
std::vector<int> parity_group_of(int rank, const Mesh& mesh, int groups);

}  // namespace troupe::plan

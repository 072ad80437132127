#include "runtime/plan/groups.hpp"

namespace troupe::plan {

std::vector<GroupPlan> groups_of(const Mesh& mesh, int rings, int rank) {
  const Coordinate at = mesh.coordinate_of(rank);
  std::vector<GroupPlan> groups;
  // Each kind of group takes a block of indices, one for each rank that could be a group's first.
  int block = 0;
  const auto add = [&](GroupUse use, Coordinate first, int stride, int size) {
    const int first_rank = mesh.rank_at(first);
    const int index = block++ * mesh.size() + first_rank;
    if (size > 1 || use == GroupUse::job) groups.push_back({index, use, first_rank, stride, size});
  };
  add(GroupUse::job, {}, 1, mesh.size());
  for (int ring = 0; ring < rings; ++ring) {
    add(GroupUse::replicas, {0, at.stage, at.shard}, mesh.stages * mesh.shards, mesh.replicas);
  }
  add(GroupUse::shards, {at.replica, at.stage, 0}, 1, mesh.shards);
  return groups;
}

std::vector<int> ranks_in(const GroupPlan& group) {
  std::vector<int> ranks(group.size);
  for (int member = 0; member < group.size; ++member) {
    ranks[member] = group.first + member * group.stride;
  }
  return ranks;
}

}  // namespace troupe::plan

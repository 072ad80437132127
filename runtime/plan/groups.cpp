#include "runtime/plan/groups.hpp"

#include <algorithm>
#include <utility>

#include "runtime/plan/parity_groups.hpp"

namespace troupe::plan {
namespace {

int rank_of(int member, const GroupPlan& group, const WorkerPlan& worker) {
  if (group.use == GroupUse::job) return member;
  if (group.use == GroupUse::parity)
    return parity_group_of(worker.rank, worker.mesh, group.number)[member];
  Coordinate at = worker.coordinate();
  if (group.use == GroupUse::voters) return worker.mesh.rank_at({at.replica}) + member;
  if (group.use == GroupUse::replicas) {
    at.replica = member;
  } else if (group.use == GroupUse::shards) {
    at.shard = member;
  } else {
    at.stage = group.stages[member];
  }
  return worker.mesh.rank_at(at);
}

}  // namespace

std::vector<GroupPlan> groups_of(const WorkerPlan& worker, int rings) {
  const Mesh& mesh = worker.mesh;
  std::vector<GroupPlan> groups;
  // Each kind of group takes a block of indices, one for each rank that could be a group's first.
  std::int64_t block = 0;
  const auto add = [&](GroupUse use, int number = 0, std::vector<int> stages = {}) {
    GroupPlan group{.use = use, .number = number, .stages = std::move(stages)};
    group.first = rank_of(0, group, worker);
    group.index = block++ * mesh.size() + group.first;
    const bool is_member =
        group.stages.empty() || std::ranges::count(group.stages, worker.coordinate().stage) > 0;
    if (is_member && (use == GroupUse::job || size_of(group, mesh) > 1)) groups.push_back(group);
  };

  add(GroupUse::job);
  for (int ring = 0; ring < rings; ++ring) add(GroupUse::replicas, ring);
  add(GroupUse::shards);
  for (int chunk = 0; chunk + 1 < std::ssize(worker.net_map); ++chunk) {
    add(GroupUse::link, chunk, {worker.net_map[chunk].stage, worker.net_map[chunk + 1].stage});
  }
  if (mesh.stages > 1) add(GroupUse::targets, 0, {0, mesh.stages - 1});
  for (int tie = 0; tie < std::ssize(worker.ties); ++tie) {
    add(GroupUse::tie, tie, worker.ties[tie].stages);
  }
  if (worker.partition.parity_groups > 0) add(GroupUse::parity, worker.partition.parity_groups);
  if (worker.steps_alone) add(GroupUse::voters);
  return groups;
}

int size_of(const GroupPlan& group, const Mesh& mesh) {
  if (group.use == GroupUse::job) return mesh.size();
  if (group.use == GroupUse::replicas) return mesh.replicas;
  if (group.use == GroupUse::shards) return mesh.shards;
  if (group.use == GroupUse::voters) return mesh.stages * mesh.shards;
  if (group.use == GroupUse::parity)
    return static_cast<int>(parity_group_of(group.first, mesh, group.number).size());
  return static_cast<int>(group.stages.size());
}

std::vector<int> ranks_in(const GroupPlan& group, const WorkerPlan& worker) {
  std::vector<int> ranks(size_of(group, worker.mesh));
  for (int member = 0; member < std::ssize(ranks); ++member) {
    ranks[member] = rank_of(member, group, worker);
  }
  return ranks;
}

std::set<int> neighbours_of(const WorkerPlan& worker) {
  std::set<int> ranks;
  for (const GroupPlan& group : groups_of(worker, 0)) {
    if (group.use != GroupUse::link && group.use != GroupUse::targets) continue;
    for (const int rank : ranks_in(group, worker)) ranks.insert(rank);
  }
  const Split& split = worker.split;
  for (int rank = 0; !split.workers.empty() && rank < worker.mesh.size(); ++rank) {
    if (std::abs(split.stage_of(rank) - split.stage_of(worker.rank)) == 1) ranks.insert(rank);
  }
  ranks.erase(worker.rank);
  return ranks;
}

}  // namespace troupe::plan

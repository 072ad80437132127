#include "runtime/scheduler/lone_replicas.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace troupe::scheduler {

std::vector<LoneReplica> whole_replicas(const std::vector<const state_report*>& reports,
                                        const Mesh& mesh) {
  std::map<std::pair<Generation, int>, std::vector<const state_report*>> by_replica;
  for (const state_report* report : reports)
    by_replica[{report->holding.replica_since, report->holding.replica}].push_back(report);

  std::vector<LoneReplica> replicas;
  for (const auto& [name, workers] : by_replica) {
    if (std::ssize(workers) < mesh.stages * mesh.shards) continue;
    LoneReplica& replica = replicas.emplace_back();
    replica.members.resize(workers.size());
    for (const state_report* worker : workers) {
      const Holding& holding = worker->holding;
      replica.members[mesh.rank_at({0, holding.stage, holding.shard})] = worker->member;
      if (holding.step < replica.step) continue;
      replica.step = holding.step;
      replica.vote = holding.last_vote;
    }
  }
  std::ranges::stable_sort(replicas, {}, &LoneReplica::step);
  return replicas;
}

std::vector<StepReport> gather_steps(const std::vector<const state_report*>& reports, Step last) {
  std::map<Step, GatheredStep> gathered;
  for (const state_report* report : reports) {
    for (const StepReport& step : report->steps) {
      if (step.step <= last) gathered[step.step].add(step, /*leads=*/false);
    }
  }
  std::vector<StepReport> steps;
  steps.reserve(gathered.size());
  for (const auto& entry : gathered) steps.push_back(entry.second.report);
  return steps;
}

}  // namespace troupe::scheduler

#include "runtime/scheduler/layout.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/os/addresses.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::scheduler {
namespace {

/// A launcher may give each process cores of its own, or leave a host's to them all.
using Pool = std::pair<HostKey, std::uint64_t>;
Pool cores_of(const Member& member) { return {member.host_key(), member.site.core_set}; }

/// Where these workers can reach a member.
std::string outside_address_of(const Member& member, const std::vector<RankedMember>& workers) {
  if (!os::is_loopback(member.site.address)) return member.site.address;
  // It is on the scheduler's host, so it is where any other host finds the scheduler.
  for (const RankedMember& row : workers) {
    if (!os::is_loopback(row.member.site.scheduler_address))
      return row.member.site.scheduler_address;
  }
  return member.site.address;
}

}  // namespace

Layout lay_out(const job::Job& job, const job::Facts& facts,
               const std::vector<RankedMember>& workers, const Precedent& precedent) {
  JobShape shape = shape_of(job, facts, static_cast<int>(workers.size()));
  const GpuChoice gpus = choose_gpus(job, workers, precedent);
  Layout layout{
      .hosts = plan::host_runs_of(workers), .notices = shape.notices, .gpus = gpus.summary};
  std::ranges::copy(gpus.notices, std::back_inserter(layout.notices));
  shape.plan.partition = partition_of(job, shape.plan.mesh, layout.hosts);
  std::map<Pool, int> users;
  for (const RankedMember& row : workers) ++users[cores_of(row.member)];
  const bool is_on_one_host = workers.front().local_count == std::ssize(workers);
  if (!is_on_one_host && job.cluster.encrypt && gpus.ordinals.front() >= 0) {
    layout.notices.emplace_back(
        "NCCL neither encrypts nor authenticates what the GPUs send between hosts; keep them on a "
        "network that you trust, and set cluster.encrypt = false to say so");
  }
  for (const RankedMember& row : workers) {
    layout.addresses.push_back(is_on_one_host ? "" : outside_address_of(row.member, workers));
    const int sharers = users.at(cores_of(row.member)) +
                        (is_on_one_host ? static_cast<int>(job.cluster.servers) : 0);
    WorkerPlan& plan = layout.plans.emplace_back(shape.plan);
    plan.rank = row.rank;
    const Coordinate at = plan.coordinate();
    for (Chunk& chunk : plan.net_map)
      chunk.rank = plan.mesh.rank_at({at.replica, chunk.stage, at.shard});
    plan.threads =
        static_cast<int>(job.cluster.threads.value_or(std::max(1, row.member.cores / sharers)));
    plan.spare_core = row.member.cores > plan.threads * sharers;
    plan.gpu = gpus.ordinals[row.rank];
    plan.shares_gpu = gpus.is_shared;
  }
  // Other threads may give other last bits, and shards must agree on those of what they all hold.
  const int fewest = std::ranges::min(layout.plans, {}, &WorkerPlan::threads).threads;
  for (WorkerPlan& plan : layout.plans) {
    if (plan.mesh.shards > 1) plan.threads = fewest;
  }
  layout.memory = memory_limit(workers, layout.plans);
  return layout;
}

}  // namespace troupe::scheduler

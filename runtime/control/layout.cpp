#include "runtime/control/layout.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::control {
namespace {

using DeviceKind = job::DeviceName::Kind;

job::DeviceName device_of(const job::Cluster& cluster, int rank) {
  return *job::parse_device(cluster.device[rank % cluster.device.size()]);
}

bool uses_gpus(const job::Cluster& cluster, const std::vector<RankedMember>& workers,
               Layout& layout) {
  const DeviceKind kind = device_of(cluster, 0).kind;
  if (kind != DeviceKind::automatic) return kind == DeviceKind::cuda;
  if (cluster.transport != job::Transport::automatic) {
    return cluster.transport == job::Transport::nccl;
  }
  const auto has_own_gpu = [](const RankedMember& row) { return row.local_rank < row.member.gpus; };
  const auto without = std::ranges::find_if_not(workers, has_own_gpu);
  if (without == workers.end()) return true;
  if (std::ranges::any_of(workers, has_own_gpu)) {
    layout.notices.push_back(concat("training on CPUs, because ", printable(without->member.host),
                                    " has ", counted(without->member.gpus, "GPU"), " for ",
                                    counted(without->local_count, "worker"),
                                    "; lower cluster.workers to use GPUs"));
  }
  return false;
}

void assign_gpus(const std::vector<int>& gpus, const std::vector<RankedMember>& workers,
                 Layout& layout) {
  std::set<std::pair<std::string, int>> taken;
  for (const RankedMember& row : workers) taken.emplace(row.member.host, gpus[row.rank]);
  for (WorkerPlan& plan : layout.plans) {
    plan.gpu = gpus[plan.rank];
    plan.shares_gpu = taken.size() < workers.size();
  }
}

}  // namespace

std::vector<int> choose_gpus(const job::Job& job, const std::vector<RankedMember>& workers,
                             const std::vector<int>& opened_gpus) {
  std::vector<int> gpus = opened_gpus;
  gpus.resize(workers.size(), -1);
  std::map<std::string, std::vector<int>> free_on;
  for (const RankedMember& row : workers) {
    free_on[row.member.host].push_back(
        device_of(job.cluster, row.rank).ordinal.value_or(row.local_rank));
  }
  for (const RankedMember& row : workers) {
    std::vector<int>& free = free_on[row.member.host];
    if (const auto kept = std::ranges::find(free, gpus[row.rank]); kept != free.end()) {
      free.erase(kept);
    }
  }
  for (const RankedMember& row : workers) {
    int& gpu = gpus[row.rank];
    if (gpu < 0) {
      std::vector<int>& free = free_on[row.member.host];
      gpu = free.front();
      free.erase(free.begin());
    }
    if (gpu < row.member.gpus) continue;
    throw job.error_at("cluster.device", concat("worker ", row.rank, " needs cuda:", gpu, ", but ",
                                                printable(row.member.host), " has ",
                                                counted(row.member.gpus, "usable GPU")));
  }
  return gpus;
}

Layout lay_out(const job::Job& job, const engine::JobFacts& facts,
               const std::vector<RankedMember>& workers, const Precedent& precedent) {
  const JobShape shape = shape_of(job, facts, static_cast<int>(workers.size()));
  Layout layout{.hosts = plan::host_runs_of(workers), .notices = shape.notices};
  for (const RankedMember& row : workers) {
    WorkerPlan& plan = layout.plans.emplace_back(shape.plan);
    plan.rank = row.rank;
    const Coordinate at = plan.coordinate();
    for (Chunk& chunk : plan.net_map)
      chunk.rank = plan.mesh.rank_at({at.replica, chunk.stage, at.shard});
    plan.threads = static_cast<int>(
        job.cluster.threads.value_or(std::max(1, row.member.cores / row.local_count)));
    plan.spare_core = row.member.cores > plan.threads * row.local_count;
  }
  if (precedent.on_gpus ? *precedent.on_gpus : uses_gpus(job.cluster, workers, layout)) {
    assign_gpus(choose_gpus(job, workers, precedent.opened_gpus), workers, layout);
  }
  return layout;
}

}  // namespace troupe::control

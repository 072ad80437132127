#include "runtime/control/layout.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/validate.hpp"

namespace troupe::control {
namespace {

using DeviceKind = job::DeviceName::Kind;

job::DeviceName device_of(const job::Cluster& cluster, int rank) {
  return *job::parse_device(cluster.device[cluster.device.size() == 1 ? 0 : rank]);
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

void assign_gpus(const job::Job& job, const std::vector<RankedMember>& workers, Layout& layout) {
  const std::vector<int> gpus = choose_gpus(job, workers);
  std::set<std::pair<std::string, int>> taken;
  for (const RankedMember& row : workers) taken.emplace(row.member.host, gpus[row.rank]);
  for (WorkerPlan& plan : layout.plans) {
    plan.gpu = gpus[plan.rank];
    plan.shares_gpu = taken.size() < workers.size();
  }
}

}  // namespace

std::vector<int> choose_gpus(const job::Job& job, const std::vector<RankedMember>& workers) {
  std::vector<int> gpus;
  for (const RankedMember& row : workers) {
    const int gpu =
        gpus.emplace_back(device_of(job.cluster, row.rank).ordinal.value_or(row.local_rank));
    if (gpu < row.member.gpus) continue;
    throw job.error_at("cluster.device", concat("worker ", row.rank, " needs cuda:", gpu, ", but ",
                                                printable(row.member.host), " has ",
                                                counted(row.member.gpus, "usable GPU")));
  }
  return gpus;
}

Layout lay_out(const job::Job& job, const engine::JobFacts& facts,
               const std::vector<RankedMember>& workers) {
  const JobShape shape = shape_of(job, facts, static_cast<int>(workers.size()));
  Layout layout{.notices = shape.notices};
  for (const RankedMember& row : workers) {
    if (row.local_rank == 0) layout.host_starts.push_back(row.rank);
    WorkerPlan& plan = layout.plans.emplace_back(shape.plan);
    plan.rank = row.rank;
    const Coordinate at = plan.coordinate();
    for (Chunk& chunk : plan.net_map)
      chunk.rank = plan.mesh.rank_at({at.replica, chunk.stage, at.shard});
    plan.threads = static_cast<int>(
        job.cluster.threads.value_or(std::max(1, row.member.cores / row.local_count)));
    plan.spare_core = row.member.cores > plan.threads * row.local_count;
  }
  if (uses_gpus(job.cluster, workers, layout)) assign_gpus(job, workers, layout);
  return layout;
}

}  // namespace troupe::control

#include "runtime/control/layout.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::control {
namespace {

using DeviceKind = job::DeviceName::Kind;

job::DeviceName device_of(const job::Cluster& cluster, int rank) {
  return *job::parse_device(cluster.device[rank % cluster.device.size()]);
}

/// A launcher may give each process cores or GPUs of its own, or leave a host's to them all.
using Pool = std::pair<HostKey, std::uint64_t>;
Pool cores_of(const Member& member) { return {member.host_key(), member.site.core_set}; }
Pool gpus_of(const Member& member) { return {member.host_key(), member.site.gpu_set}; }

std::map<Pool, int> users_of(Pool (*pool_of)(const Member&),
                             const std::vector<RankedMember>& workers) {
  std::map<Pool, int> users;
  for (const RankedMember& row : workers) ++users[pool_of(row.member)];
  return users;
}

bool uses_gpus(const job::Cluster& cluster, const std::vector<RankedMember>& workers,
               Layout& layout) {
  const DeviceKind kind = device_of(cluster, 0).kind;
  if (kind != DeviceKind::automatic) return kind == DeviceKind::cuda;
  if (cluster.transport != job::Transport::automatic) {
    return cluster.transport == job::Transport::nccl;
  }
  const std::map<Pool, int> users = users_of(gpus_of, workers);
  const auto crowded = std::ranges::find_if(workers, [&](const RankedMember& row) {
    return users.at(gpus_of(row.member)) > row.member.gpus;
  });
  if (crowded == workers.end()) return true;
  if (std::ranges::any_of(workers, [](const RankedMember& row) { return row.member.gpus > 0; })) {
    layout.notices.push_back(concat("training on CPUs, because ", printable(crowded->member.host),
                                    " has ", counted(crowded->member.gpus, "GPU"), " for ",
                                    counted(users.at(gpus_of(crowded->member)), "worker"),
                                    "; lower cluster.workers to use GPUs"));
  }
  return false;
}

InputError lack_of_gpu(const job::Job& job, const RankedMember& row, int gpu) {
  return job.error_at("cluster.device", concat("worker ", row.rank, " needs cuda:", gpu, ", but ",
                                               printable(row.member.host), " has ",
                                               counted(row.member.gpus, "usable GPU")));
}

void assign_gpus(const std::vector<int>& gpus, const std::vector<RankedMember>& workers,
                 Layout& layout) {
  std::set<std::pair<Pool, int>> taken;
  for (const RankedMember& row : workers) taken.emplace(gpus_of(row.member), gpus[row.rank]);
  for (WorkerPlan& plan : layout.plans) {
    plan.gpu = gpus[plan.rank];
    plan.shares_gpu = taken.size() < workers.size();
  }
}

/// With tables each worker has a device of its own kind, and shares no collective on it.
void assign_own_devices(const job::Job& job, const std::vector<RankedMember>& workers,
                        Layout& layout) {
  std::map<Pool, int> taken;
  for (const RankedMember& row : workers) {
    const auto name = *job::parse_device(job::device_of(job, row.rank, std::ssize(workers)));
    if (name.kind == DeviceKind::cpu) continue;
    const Member& member = row.member;
    const int gpu =
        name.ordinal.value_or(member.site.gpu >= 0 ? member.site.gpu : taken[gpus_of(member)]++);
    if (gpu < member.gpus) {
      layout.plans[row.rank].gpu = gpu;
    } else if (name.kind == DeviceKind::cuda) {
      throw lack_of_gpu(job, row, gpu);
    }
  }
}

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

std::vector<int> choose_gpus(const job::Job& job, const std::vector<RankedMember>& workers,
                             const std::vector<int>& opened_gpus) {
  std::vector<int> gpus = opened_gpus;
  gpus.resize(workers.size(), -1);
  std::map<Pool, std::vector<int>> free_on;
  for (const RankedMember& row : workers) {
    std::vector<int>& free = free_on[gpus_of(row.member)];
    const int chosen =
        row.member.site.gpu >= 0 ? row.member.site.gpu : static_cast<int>(free.size());
    free.push_back(device_of(job.cluster, row.rank).ordinal.value_or(chosen));
  }
  for (const RankedMember& row : workers) {
    std::vector<int>& free = free_on[gpus_of(row.member)];
    if (const auto kept = std::ranges::find(free, gpus[row.rank]); kept != free.end()) {
      free.erase(kept);
    }
  }
  for (const RankedMember& row : workers) {
    int& gpu = gpus[row.rank];
    if (gpu < 0) {
      std::vector<int>& free = free_on[gpus_of(row.member)];
      gpu = free.front();
      free.erase(free.begin());
    }
    if (gpu >= row.member.gpus) throw lack_of_gpu(job, row, gpu);
  }
  return gpus;
}

Layout lay_out(const job::Job& job, const engine::JobFacts& facts,
               const std::vector<RankedMember>& workers, const Precedent& precedent) {
  const JobShape shape = shape_of(job, facts, static_cast<int>(workers.size()));
  Layout layout{.hosts = plan::host_runs_of(workers), .notices = shape.notices};
  const std::map<Pool, int> users = users_of(cores_of, workers);
  const bool is_on_one_host = workers.front().local_count == std::ssize(workers);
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
  }
  if (job.train.uses_tables() && job.train.trainer != job::Trainer::device_cache) {
    assign_own_devices(job, workers, layout);
  } else if (precedent.on_gpus ? *precedent.on_gpus : uses_gpus(job.cluster, workers, layout)) {
    assign_gpus(choose_gpus(job, workers, precedent.opened_gpus), workers, layout);
  }
  return layout;
}

}  // namespace troupe::control

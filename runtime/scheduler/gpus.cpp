#include "runtime/scheduler/gpus.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "messages/text.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::scheduler {
namespace {

using DeviceKind = job::DeviceName::Kind;
using Workers = std::vector<RankedMember>;
/// Numbers of workers, by a GPU's UUID.
using Users = std::map<std::string, int>;

job::DeviceName name_for(const job::Job& job, std::int64_t rank, std::int64_t workers) {
  return *job::parse_device(job::device_of(job, rank, workers));
}

/// With other trainers each worker has a device of its own kind, and shares no collective on it.
bool has_one_kind(const job::Job& job) {
  return !job.train.uses_tables() || job.train.trainer == job::Trainer::device_cache;
}

InputError lack_of_gpu(const job::Job& job, const RankedMember& row, int gpu) {
  return job.error_at("cluster.device", concat("worker ", row.rank, " needs cuda:", gpu, ", but ",
                                               printable(row.member.host), " has ",
                                               counted(std::ssize(row.member.gpus), "usable GPU")));
}

/// The first of the GPUs that it sees with the fewest users; 0 if it sees none.
int least_used(const Member& member, Users& users) {
  const auto users_of = [&](const Gpu& gpu) { return users[gpu.uuid]; };
  return static_cast<int>(std::ranges::min_element(member.gpus, {}, users_of) -
                          member.gpus.begin());
}

bool asks_for_gpus(const job::Job& job) {
  return job.cluster.device.front() != "auto" || job.cluster.transport == job::Transport::nccl;
}

bool stays_on_cpus(const job::Job& job, bool began_on_cpus) {
  return job.train.reproducible && began_on_cpus && !asks_for_gpus(job);
}

bool uses_gpus(const job::Job& job, const Workers& workers, const Precedent& precedent,
               std::vector<std::string>& notices) {
  if (precedent.on_gpus) return *precedent.on_gpus;
  if (!may_use_gpus(job)) return false;
  if (asks_for_gpus(job)) return true;
  const auto has_none = [](const RankedMember& row) { return row.member.gpus.empty(); };
  if (std::ranges::all_of(workers, has_none)) return false;
  if (const auto lacking = std::ranges::find_if(workers, has_none); lacking != workers.end()) {
    notices.push_back(concat("training on CPUs, because worker ", lacking->rank, " on ",
                             printable(lacking->member.host), " has no GPU"));
    return false;
  }
  if (stays_on_cpus(job, precedent.began_on_cpus)) {
    notices.emplace_back("training on CPUs, because this reproducible run began on them");
    return false;
  }
  return true;
}

std::vector<int> gpus_for_all(const job::Job& job, const Workers& workers, std::vector<int> gpus) {
  gpus.resize(workers.size(), -1);
  const auto uuid_of = [&](const RankedMember& row, int gpu) {
    if (gpu >= std::ssize(row.member.gpus)) throw lack_of_gpu(job, row, gpu);
    return row.member.gpus[gpu].uuid;
  };
  const auto named_for = [&](const RankedMember& row) {
    return name_for(job, row.rank, std::ssize(workers)).ordinal;
  };
  // A GPU that the job names starts below zero. Ranks change after a failure, so the one that
  // stays there may be named for another rank than the newcomer's.
  Users users;
  for (const RankedMember& row : workers) {
    int& gpu = gpus[row.rank];
    if (const auto named = named_for(row)) {
      --users[uuid_of(row, *named)];
    } else if (gpu < 0) {
      gpu = row.member.gpus.size() == 1 ? std::max(0, row.member.site.gpu) : row.member.site.gpu;
    }
    if (gpu >= 0) ++users[uuid_of(row, gpu)];
  }
  for (const RankedMember& row : workers) {
    int& gpu = gpus[row.rank];
    if (gpu >= 0) continue;
    const auto named = named_for(row);
    gpu = named && users[uuid_of(row, *named)] < 0 ? *named : least_used(row.member, users);
    ++users[uuid_of(row, gpu)];
  }
  return gpus;
}

std::vector<int> gpus_for_some(const job::Job& job, const Workers& workers) {
  std::vector<int> gpus(workers.size(), -1);
  Users users;
  for (const RankedMember& row : workers) {
    const job::DeviceName name = name_for(job, row.rank, std::ssize(workers));
    if (name.kind == DeviceKind::cpu) continue;
    const Member& member = row.member;
    const int gpu =
        name.ordinal.value_or(member.site.gpu >= 0 ? member.site.gpu : least_used(member, users));
    if (gpu < std::ssize(member.gpus)) {
      ++users[member.gpus[gpu].uuid];
      gpus[row.rank] = gpu;
    } else if (name.kind == DeviceKind::cuda) {
      throw lack_of_gpu(job, row, gpu);
    }
  }
  return gpus;
}

/// The GPUs that were chosen.
struct Usage {
  Usage(const Workers& workers, const std::vector<int>& gpus) {
    for (const RankedMember& row : workers) {
      if (gpus[row.rank] < 0) continue;
      ++users;
      uuids.insert(row.member.gpus[gpus[row.rank]].uuid);
      models.insert(printable(row.member.gpus[gpus[row.rank]].model));
      ordinals.insert(gpus[row.rank]);
      hosts.insert(row.member.host_key());
    }
  }

  std::string summary() const {
    if (uuids.empty()) return "";
    const std::string text = concat(counted(std::ssize(uuids), "GPU"), " (", join(models), ')');
    if (hosts.size() > 1) return concat(text, " on ", hosts.size(), " hosts");
    // Where a launcher shows each process its own GPU, each calls that cuda:0.
    return ordinals.size() == uuids.size() ? concat(text, ": cuda:", join(ordinals, ", cuda:"))
                                           : text;
  }

  std::int64_t users = 0;
  std::set<std::string> uuids;
  std::set<std::string> models;
  std::set<int> ordinals;
  std::set<HostKey> hosts;
};

}  // namespace

bool may_use_gpus(const job::Job& job) {
  const job::Cluster& cluster = job.cluster;
  if (has_one_kind(job)) {
    return cluster.device.front() != "cpu" && cluster.transport != job::Transport::shm &&
           cluster.transport != job::Transport::gloo;
  }
  for (std::int64_t rank = 0; rank < cluster.workers; ++rank) {
    if (name_for(job, rank, cluster.workers).kind != DeviceKind::cpu) return true;
  }
  return false;
}

std::int64_t workers_on(const job::Job& job, const job::Facts& facts, std::int64_t gpus,
                        bool began_on_cpus) {
  const job::Cluster& cluster = job.cluster;
  const bool is_settled = job.origins.contains("cluster.workers") || cluster.device.size() > 1 ||
                          !has_one_kind(job) || !may_use_gpus(job) || name_for(job, 0, 1).ordinal;
  if (is_settled || gpus == 0 || stays_on_cpus(job, began_on_cpus)) return cluster.workers;
  const std::int64_t batch = std::min(job.train.batch, facts.train_samples);
  const std::int64_t replica = cluster.replica_size();
  for (std::int64_t replicas = gpus / replica; replicas > 1; --replicas) {
    const std::int64_t micro_batch = job.train.micro_batch.value_or(
        plan::default_micro_batch(batch, job::mesh_of(cluster, replicas * replica)));
    if (plan::divide_up(batch, micro_batch) >= replicas) return replicas * replica;
  }
  return replica;
}

std::int64_t count_gpus(const std::vector<Member>& members) {
  std::set<std::string> uuids;
  for (const Member& member : members) {
    for (const Gpu& gpu : member.gpus) uuids.insert(gpu.uuid);
  }
  return std::ssize(uuids);
}

GpuChoice choose_gpus(const job::Job& job, const Workers& workers, const Precedent& precedent) {
  GpuChoice choice{.ordinals = std::vector(workers.size(), -1)};
  if (!has_one_kind(job)) {
    choice.ordinals = gpus_for_some(job, workers);
  } else if (uses_gpus(job, workers, precedent, choice.notices)) {
    choice.ordinals = gpus_for_all(job, workers, precedent.opened_gpus);
  }
  const Usage usage(workers, choice.ordinals);
  const std::int64_t used = std::ssize(usage.uuids);
  choice.is_shared = used < usage.users;
  choice.summary = usage.summary();

  const bool was_left_to_us = has_one_kind(job) && !name_for(job, 0, 1).ordinal;
  if (used == 0 || !was_left_to_us || precedent.on_gpus) return choice;
  std::vector<Member> members;
  std::ranges::transform(workers, std::back_inserter(members), &RankedMember::member);
  if (choice.is_shared) {
    choice.notices.push_back(concat(usage.users, " workers take turns on ", counted(used, "GPU"),
                                    "; one worker for each is faster (cluster.workers)"));
  } else if (const std::int64_t seen = count_gpus(members); seen > used) {
    choice.notices.push_back(concat("the job uses ", used, " of ", seen, " GPUs, as it has ",
                                    counted(used, "worker"), " (cluster.workers)"));
  }
  return choice;
}

}  // namespace troupe::scheduler

#pragma once

// Which worker trains on which GPU.

#include <optional>
#include <string>
#include <vector>

#include "runtime/job/facts.hpp"

namespace troupe::scheduler {

/// What earlier generations have settled.
struct Precedent {
  std::optional<bool> on_gpus;
  std::vector<int> opened_gpus;  ///< by rank, or -1; a process keeps the GPU that it has opened
  bool began_on_cpus = false;    ///< in an earlier start of the run
};

struct GpuChoice {
  std::vector<int> ordinals;  ///< by rank; -1 for a CPU
  bool is_shared = false;     ///< some two workers have one GPU
  std::string summary;        ///< "2 GPUs (NVIDIA H100): cuda:0, cuda:1"; empty if there are none
  std::vector<std::string> notices;
};

/// False if the job keeps all its workers on CPUs, whatever their hosts have.
bool may_use_gpus(const job::Job& job);

/// How many workers a job has on a host with so many GPUs: those of `cluster.workers`, or without
/// that key one for each GPU, in whole replicas that a batch has work for.
std::int64_t workers_on(const job::Job& job, const job::Facts& facts, std::int64_t gpus,
                        bool began_on_cpus = false);

/// How many different GPUs they see between them.
std::int64_t count_gpus(const std::vector<Member>& members);

/// `workers` are in rank order. Throws `InputError` if one lacks a GPU that the job asks for.
GpuChoice choose_gpus(const job::Job& job, const std::vector<RankedMember>& workers,
                      const Precedent& precedent = {});

}  // namespace troupe::scheduler

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/control/job_shape.hpp"

namespace troupe::control {

/// A job laid over one set of workers.
struct Layout {
  std::vector<WorkerPlan> plans;  ///< by rank
  std::vector<HostRun> hosts;
  std::vector<std::string> addresses;  ///< by rank; empty ones if all are on one host
  std::vector<std::string> notices;
};

/// What earlier generations have settled.
struct Precedent {
  std::optional<bool> on_gpus;
  std::vector<int> opened_gpus;  ///< by rank, or -1; a process keeps the GPU that it has opened
};

/// The ordinal of each worker's GPU. Throws `InputError` if a host lacks one.
std::vector<int> choose_gpus(const job::Job& job, const std::vector<RankedMember>& workers,
                             const std::vector<int>& opened_gpus = {});

/// Throws `InputError` if the job cannot run on these workers, which are in rank order.
Layout lay_out(const job::Job& job, const engine::JobFacts& facts,
               const std::vector<RankedMember>& workers, const Precedent& precedent = {});

}  // namespace troupe::control

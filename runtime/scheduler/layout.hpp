#pragma once

#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/scheduler/gpus.hpp"
#include "runtime/scheduler/job_shape.hpp"
#include "runtime/scheduler/memory.hpp"

namespace troupe::scheduler {

/// A job laid over one set of workers.
struct Layout {
  std::vector<WorkerPlan> plans;  ///< by rank
  std::vector<HostRun> hosts;
  std::vector<std::string> addresses;  ///< by rank; empty ones if all are on one host
  std::vector<std::string> notices;
  std::string gpus;  ///< in words
  MemoryLimit memory;
};

/// Throws `InputError` if the job cannot run on these workers, which are in rank order.
Layout lay_out(const job::Job& job, const job::Facts& facts,
               const std::vector<RankedMember>& workers, const Precedent& precedent = {});

}  // namespace troupe::scheduler

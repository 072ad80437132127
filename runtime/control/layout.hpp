#pragma once

#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/control/job_shape.hpp"

namespace troupe::control {

/// A job laid over one set of workers.
struct Layout {
  std::vector<WorkerPlan> plans;  ///< by rank
  std::vector<std::int32_t> host_starts;
  std::vector<std::string> notices;
};

/// The ordinal of each worker's GPU. Throws `InputError` if a host lacks one.
std::vector<int> choose_gpus(const job::Job& job, const std::vector<RankedMember>& workers);

/// Throws `InputError` if the job cannot run on these workers, which are in rank order.
Layout lay_out(const job::Job& job, const engine::JobFacts& facts,
               const std::vector<RankedMember>& workers);

}  // namespace troupe::control

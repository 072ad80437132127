#pragma once

#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/job/job.hpp"
#include "runtime/plan/timeline.hpp"

namespace troupe::control {

plan::Timeline timeline_of(const job::Job& job, const engine::JobFacts& facts);

/// The part of a layout that depends only on how many workers there are.
struct JobShape {
  Mesh mesh;
  std::int64_t micro_batch = 1;
  std::vector<std::string> notices;  ///< about choices that the user may not expect
};

/// Throws `InputError` if the job cannot run on so many.
JobShape shape_of(const job::Job& job, const engine::JobFacts& facts, int workers);

/// A job laid over one set of workers.
struct Layout {
  std::vector<WorkerPlan> plans;  ///< by rank
  std::vector<std::int32_t> host_starts;
  std::vector<std::string> notices;
};

/// Throws `InputError` if the job cannot run on these workers, which are in rank order.
Layout lay_out(const job::Job& job, const engine::JobFacts& facts,
               const std::vector<RankedMember>& workers);

}  // namespace troupe::control

#pragma once

// What follows from a job and a number of workers, before it is known who those are.

#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/job/facts.hpp"

namespace troupe::scheduler {

struct JobShape {
  WorkerPlan plan;                   ///< rank 0's, but for what depends on its host
  std::vector<std::string> notices;  ///< about choices that the user may not expect
};

/// Every schedule that the job will run has been proved free of deadlock when this returns.
/// Throws `InputError` if the job cannot run on so many workers.
JobShape shape_of(const job::Job& job, const job::Facts& facts, int workers);

/// Without `hosts`, as on one.
Partition partition_of(const job::Job& job, const Mesh& mesh,
                       const std::vector<HostRun>& hosts = {});

/// Divides workers and layers among the stages of `offload` or `hetero_pipeline`. Throws
/// `InputError` if the job's own division does not fit the model.
Split split_of(const job::Job& job, const job::Facts& facts, int workers);

/// Throws `InputError` if the job's table options name what its model does not have.
void check_tables(const job::Job& job, const job::Facts& facts);

}  // namespace troupe::scheduler

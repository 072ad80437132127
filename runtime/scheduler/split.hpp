#pragma once

#include "runtime/job/facts.hpp"

namespace troupe::scheduler {

/// Divides workers and layers among the stages of `offload` or `hetero_pipeline`. Throws
/// `InputError` if the job's own division does not fit the model.
Split split_of(const job::Job& job, const job::Facts& facts, int workers);

}  // namespace troupe::scheduler

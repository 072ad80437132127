#pragma once

#include "runtime/job/facts.hpp"

namespace troupe::scheduler {

/// Throws `InputError` if the job's table options name what its model does not have.
void check_tables(const job::Job& job, const job::Facts& facts);

}  // namespace troupe::scheduler

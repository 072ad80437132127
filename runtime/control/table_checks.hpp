#pragma once

#include "runtime/engine/engine.hpp"

namespace troupe::control {

/// Throws `InputError` if the job's table options name what its model does not have.
void check_tables(const job::Job& job, const engine::JobFacts& facts);

}  // namespace troupe::control

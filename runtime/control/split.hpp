#pragma once

#include "runtime/engine/engine.hpp"

namespace troupe::control {

/// Divides workers and layers among the stages of `offload` or `hetero_pipeline`. Throws
/// `InputError` if the job's own division does not fit the model.
Split split_of(const job::Job& job, const engine::JobFacts& facts, int workers);

}  // namespace troupe::control

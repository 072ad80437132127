#pragma once

// What follows from `[report]`, `[dump]`, `train.losses` and `train.infer`.

#include "runtime/job/job.hpp"

namespace troupe::job {

/// Makes a job that infers one pass over its data, in order.
void settle_inference(Job& job, std::vector<std::string>& notices);

/// Throws `InputError` for keys that do not suit each other.
void validate_observing(const Job& job);

}  // namespace troupe::job

#pragma once

#include "messages/ids.hpp"
#include "runtime/job/sections/optimizer.hpp"

namespace troupe::job {

/// The rate of `step`, in a run of `last_step` steps, for a group whose `lr` is `peak`.
double learning_rate(const Optimizer& optimizer, double peak, Step step, Step last_step);

}  // namespace troupe::job

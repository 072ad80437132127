#pragma once

#include "messages/plan.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::plan {

/// A step's instructions for a replica's micro-batches. Only one of them is in flight at a time.
Instructions training_schedule(Span micro_batches);

Instructions evaluation_schedule(Span micro_batches);

}  // namespace troupe::plan

#pragma once

#include <memory>

#include "runtime/cluster/batch_exchange.hpp"
#include "runtime/training/compute/compute.hpp"

namespace troupe::training {

/// Opens the job's model and data. It gets its batches through `exchange` where it can, and offers
/// its data there.
Workload open_model(const job::Job& job, std::shared_ptr<cluster::BatchExchange> exchange);

}  // namespace troupe::training

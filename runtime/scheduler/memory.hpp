#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/job/facts.hpp"

namespace troupe::scheduler {

// How much memory a worker of the collective trainer needs, and whether it has that.

/// In bytes.
struct MemoryUse {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double parity = 0;
  double in_flight = 0;    ///< a partition's whole layers and buckets; residuals; an exchange
  double activations = 0;  ///< none unless the facts have them
  double saving = 0;       ///< on the host
  double part = 0;         ///< of the above, the ranges and the parity that are dealt again

  /// What it cannot do without, whatever the size of a micro-batch.
  double state() const { return weights + gradients + optimizer + parity + in_flight; }
  double peak() const { return state() + activations + saving; }
};

/// Of a worker of `stage`, which has so many micro-batches in flight at most.
MemoryUse memory_use(const job::Job& job, const job::Facts& facts, const WorkerPlan& plan,
                     int stage, std::int64_t micro_batches = 1);

/// What the workers have: each a GPU of some size, or a host's memory between some of them.
struct MemoryLimit {
  double bytes = 0;          ///< 0 if that is not known
  std::int64_t sharers = 1;  ///< at most
  bool is_of_gpu = false;
};

/// The tightest, among workers with these plans.
MemoryLimit memory_limit(const std::vector<RankedMember>& workers,
                         const std::vector<WorkerPlan>& plans);

/// If the state does not fit: the key to change, and how.
std::optional<InputError> lack_of_memory(const job::Job& job, const job::Facts& facts,
                                         const WorkerPlan& plan, const MemoryLimit& limit);

/// Whether the state fits in so many replicas, and also while it is dealt out to them.
bool can_resize(const job::Job& job, const job::Facts& facts, const WorkerPlan& plan, int replicas,
                const MemoryLimit& limit);

/// How far the job can shrink, a replica at a time, before its state no longer fits.
std::int64_t fewest_workers_that_fit(const job::Job& job, const job::Facts& facts,
                                     const WorkerPlan& plan, const MemoryLimit& limit);

}  // namespace troupe::scheduler

#pragma once

#include <algorithm>

#include "runtime/plan/timeline.hpp"
#include "runtime/tables/client.hpp"
#include "runtime/training/groups.hpp"
#include "runtime/training/materials.hpp"
#include "runtime/training/sampling.hpp"
#include "runtime/training/trainers/inventory.hpp"
#include "runtime/training/trainers/reports.hpp"
#include "runtime/worker/watch/watcher.hpp"

namespace troupe::training {

/// What all threads of a worker share in one generation.
struct TableContext {
  const Materials& materials;
  const job::Job& job;
  const Inventory& inventory;
  const plan::Timeline timeline;
  const init_train order;
  const WorkerPlan& plan = order.plan;
  const at::Device device;
  const Groups& groups;  ///< their operations are for the device's thread only
  const std::function<tables::Client()> open_tables;
  const std::stop_token stop;
  Reports& reports;
  watch::Watcher& watcher;

  /// How the workers share a step in lockstep.
  plan::Deal deal() const { return plan::training_deal(plan, timeline.samples, timeline.batch); }
  /// The whole batch of a step, or in lockstep that micro-batch of it.
  plan::Slice slice_of(Step step, std::int64_t micro_batch) const;
  std::optional<std::uint64_t> shuffle_seed() const {
    return job.data.shuffle ? std::optional<std::uint64_t>(job.seed) : std::nullopt;
  }
  NamedTensors read(DataSet set, const plan::Slice& slice) const;
  /// The whole batch of a step, or in lockstep this worker's first micro-batch, if it has one.
  std::optional<NamedTensors> read(Step step) const;

  /// Whether an earlier generation has taken a step that is granted again.
  bool is_done(Step step) const { return std::ranges::binary_search(order.tables.done, step); }
  /// Throws `PeerError` once the generation is over.
  void check_stop() const;
};

/// How one generation of a trainer takes its steps. The device's thread makes every call.
class Routine {
 public:
  virtual ~Routine() = default;

  /// It may return while they are still running.
  virtual void run(Step first, Step last) = 0;
  /// Returns once this worker's own steps are complete.
  virtual void drain() {}
  /// Gives the tables whatever state it has besides. No worker has a step under way.
  virtual void write_back(tables::Client& client) = 0;
};

}  // namespace troupe::training

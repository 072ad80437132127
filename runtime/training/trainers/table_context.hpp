#pragma once

#include <algorithm>

#include <ATen/ops/empty.h>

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
  plan::Slice slice_of(Step step, std::int64_t micro_batch) const {
    const Cursor cursor = timeline.cursor_of(step);
    if (job.train.is_in_lockstep()) return deal().slice_of(cursor, micro_batch);
    return {cursor, timeline.samples_of(step)};
  }

  std::optional<std::uint64_t> shuffle_seed() const {
    return job.data.shuffle ? std::optional<std::uint64_t>(job.seed) : std::nullopt;
  }
  NamedTensors read(DataSet set, const plan::Slice& slice) const {
    const bool is_training = set == DataSet::train;
    const data::IndexedSource& source =
        is_training ? *materials.sources.train : *materials.sources.test;
    const auto seed = is_training ? shuffle_seed() : std::nullopt;
    if (const auto fetch = from_samplers(materials.exchange.get(), set, data::PixelType::floats);
        fetch && job.cluster.samplers > 0) {
      NamedTensors batch;
      for (const data::Field& field : source.fields())
        batch[field.name] = at::empty(data::batch_shape(field, slice.count), field.type);
      if (fetch(slice, seed, batch, stop)) return batch;
    }
    return data::read_batch(source, slice, seed);
  }

  /// The whole batch of a step, or in lockstep this worker's first micro-batch, if it has one.
  std::optional<NamedTensors> read(Step step) const {
    if (!job.train.is_in_lockstep()) return read(DataSet::train, slice_of(step, 0));
    const plan::Span share = deal().share_at(timeline.cursor_of(step));
    if (share.size() == 0) return std::nullopt;
    return read(DataSet::train, slice_of(step, share.begin));
  }

  /// Whether an earlier generation has taken a step that is granted again.
  bool is_done(Step step) const { return std::ranges::binary_search(order.tables.done, step); }
  /// Throws `PeerError` once the generation is over.
  void check_stop() const {
    if (stop.stop_requested()) throw PeerError("a later generation has begun");
  }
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

// The ways in which a worker takes steps against tables. The context must outlive each, and its
// stop must have been requested by the time that one ends.

class RelayListener;

/// Threads that each take whole steps: `hogwild`, the modes `async`, `half_async` and `geo`, and
/// the first stage of `offload` and of `hetero_pipeline`.
std::unique_ptr<Routine> make_free_running(const TableContext& context, net::Gateway& gateway);

/// The mode `sync`.
std::unique_ptr<Routine> make_lockstep(const TableContext& context);

std::unique_ptr<Routine> make_device_cache(const TableContext& context);

/// The service of `offload`, or a later stage of `hetero_pipeline`.
std::unique_ptr<Routine> make_stage_server(const TableContext& context, RelayListener& listener);

/// Completes a vote that has its loss and its count.
Vote with_norm(Vote vote, double gradient_norm);

/// None if the step is skipped, or the job infers.
std::optional<tables::Update> update_for(const TableContext& context, const Vote& vote, Step step);

/// The copies and shrinks that follow a step, if any do.
std::optional<tables::Maintain> maintenance_after(const TableContext& context, Step step);
/// Those that are left when the run ends with that step.
std::optional<tables::Maintain> final_maintenance(const TableContext& context, Step step);

}  // namespace troupe::training

#pragma once

// Which samples each replica works on. Nothing here depends on anything but its arguments, so all
// ranks agree without talking.

#include <cstdint>

#include "messages/plan.hpp"

namespace troupe::plan {

constexpr std::int64_t divide_up(std::int64_t total, std::int64_t part) {
  return (total + part - 1) / part;
}

/// The half-open range [begin, end).
struct Span {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  bool operator==(const Span&) const = default;
};

/// Part `part` of `count` items cut into `parts` runs. The first parts take the remainder.
Span share_of(std::int64_t count, int parts, int part);

/// The samples of one micro-batch: `count` places in an epoch's order, from `start`.
struct Slice {
  Cursor start;
  std::int64_t count = 0;

  bool operator==(const Slice&) const = default;
};

/// How a source is cut into global batches, those into micro-batches, and those dealt out.
struct Deal {
  std::int64_t samples = 0;
  std::int64_t batch = 1;
  std::int64_t micro_batch = 1;
  int replicas = 1;
  int replica = 0;
  /// Whether a batch's micro-batches differ by one sample at most. Otherwise only the last is
  /// short.
  bool cuts_evenly = false;
  /// Whether the replicas take micro-batches in turn. Otherwise each has a run of them.
  bool takes_turns = false;

  /// The size of the global batch at `cursor`: an epoch's last may be short.
  std::int64_t batch_at(Cursor cursor) const;
  Cursor batch_after(Cursor cursor) const;
  /// The places of this replica's micro-batches in the batch at `cursor`. There may be none.
  Span share_at(Cursor cursor) const;
  /// Of the micro-batch at a place of `share`, or past its end. Unless it `takes_turns`, the place.
  std::int64_t number_at(std::int64_t place, Span share) const {
    return takes_turns ? (place - share.begin) * replicas + replica : place;
  }
  Slice slice_of(Cursor cursor, std::int64_t micro_batch_number) const;
  /// This replica's next micro-batch after one of its own, in whichever batch or epoch that is.
  Slice slice_after(const Slice& slice) const;
};

/// One micro-batch for each replica, or with a pipeline four for each of its stages.
inline std::int64_t default_micro_batch(std::int64_t batch, const Mesh& mesh) {
  return divide_up(batch, mesh.replicas * (mesh.stages > 1 ? 4 * mesh.stages : 1));
}

Deal training_deal(const WorkerPlan& plan, std::int64_t samples, std::int64_t batch);

/// The test set is dealt as one batch, so each of its samples counts exactly once.
Deal evaluation_deal(const WorkerPlan& plan, std::int64_t samples);

}  // namespace troupe::plan

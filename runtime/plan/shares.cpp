#include "runtime/plan/shares.hpp"

#include <algorithm>

namespace troupe::plan {

Span share_of(std::int64_t count, int parts, int part) {
  const auto start_of = [&](std::int64_t index) {
    return index * (count / parts) + std::min(index, count % parts);
  };
  return {start_of(part), start_of(part + 1)};
}

std::int64_t Deal::batch_at(Cursor cursor) const {
  return std::min(batch, samples - cursor.offset);
}

Cursor Deal::batch_after(Cursor cursor) const {
  if (cursor.offset + batch >= samples) return {cursor.epoch + 1, 0};
  return {cursor.epoch, cursor.offset + batch};
}

Span Deal::share_at(Cursor cursor) const {
  return share_of(divide_up(batch_at(cursor), micro_batch), replicas, replica);
}

Slice Deal::slice_of(Cursor cursor, std::int64_t micro_batch_number) const {
  const std::int64_t skipped = micro_batch_number * micro_batch;
  return {{cursor.epoch, cursor.offset + skipped},
          std::min(micro_batch, batch_at(cursor) - skipped)};
}

Slice Deal::slice_after(const Slice& slice) const {
  Cursor cursor{slice.start.epoch, slice.start.offset / batch * batch};
  const std::int64_t following = (slice.start.offset - cursor.offset) / micro_batch + 1;
  if (following < share_at(cursor).end) return slice_of(cursor, following);
  do {
    cursor = batch_after(cursor);
  } while (share_at(cursor).size() == 0);
  return slice_of(cursor, share_at(cursor).begin);
}

Deal training_deal(const WorkerPlan& plan, std::int64_t samples, std::int64_t batch) {
  return {samples, batch, plan.micro_batch, plan.mesh.replicas, plan.coordinate().replica};
}

Deal evaluation_deal(const WorkerPlan& plan, std::int64_t samples) {
  return training_deal(plan, samples, samples);
}

}  // namespace troupe::plan

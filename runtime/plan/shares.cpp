#include "runtime/plan/shares.hpp"

#include <algorithm>
#include <ranges>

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
  if (cuts_evenly) {
    const std::int64_t size = batch_at(cursor);
    const Span part = share_of(size, static_cast<int>(divide_up(size, micro_batch)),
                               static_cast<int>(micro_batch_number));
    return {{cursor.epoch, cursor.offset + part.begin}, part.size()};
  }
  const std::int64_t skipped = micro_batch_number * micro_batch;
  return {{cursor.epoch, cursor.offset + skipped},
          std::min(micro_batch, batch_at(cursor) - skipped)};
}

Slice Deal::slice_after(const Slice& slice) const {
  Cursor cursor{slice.start.epoch, slice.start.offset / batch * batch};
  const Span share = share_at(cursor);
  const auto places = std::views::iota(share.begin, share.end);
  const auto following = std::ranges::partition_point(places, [&](std::int64_t place) {
    return slice_of(cursor, number_at(place, share)).start.offset <= slice.start.offset;
  });
  if (following != places.end()) return slice_of(cursor, number_at(*following, share));
  do {
    cursor = batch_after(cursor);
  } while (share_at(cursor).size() == 0);
  return slice_of(cursor, number_at(share_at(cursor).begin, share_at(cursor)));
}

Deal training_deal(const WorkerPlan& plan, std::int64_t samples, std::int64_t batch) {
  return {samples,
          batch,
          plan.micro_batch,
          plan.mesh.replicas,
          plan.coordinate().replica,
          plan.cuts_evenly,
          plan.partition.ranges > 0};
}

Deal evaluation_deal(const WorkerPlan& plan, std::int64_t samples) {
  return training_deal(plan, samples, samples);
}

}  // namespace troupe::plan

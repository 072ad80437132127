#include "runtime/trainers/workshop.hpp"

#include <ATen/ops/empty.h>

namespace troupe::trainers {

NamedTensors Workshop::read(engine::DataSet set, const plan::Slice& slice) const {
  const bool is_training = set == engine::DataSet::train;
  const data::IndexedSource& source =
      is_training ? *materials.sources.train : *materials.sources.test;
  std::optional<std::uint64_t> shuffle_seed;
  if (is_training && job.data.shuffle) shuffle_seed = job.seed;
  if (const auto fetch = engine::from_samplers(materials.exchange.get(), set);
      fetch && job.cluster.samplers > 0) {
    NamedTensors batch;
    for (const data::Field& field : source.fields())
      batch[field.name] = at::empty(data::batch_shape(field, slice.count), field.type);
    if (fetch(slice, shuffle_seed, batch, stop)) return batch;
  }
  return data::read_batch(source, slice, shuffle_seed);
}

std::optional<NamedTensors> Workshop::read(Step step) const {
  const Cursor cursor = timeline.cursor_of(step);
  if (!job.train.is_in_lockstep())
    return read(engine::DataSet::train, {cursor, timeline.samples_of(step)});
  const plan::Span share = deal().share_at(cursor);
  if (share.size() == 0) return std::nullopt;
  return read(engine::DataSet::train, deal().slice_of(cursor, share.begin));
}

void Workshop::check_stop() const {
  if (stop.stop_requested()) throw PeerError("a later generation has begun");
}

}  // namespace troupe::trainers

#include "runtime/training/trainers/table_context.hpp"

#include <ATen/ops/empty.h>

namespace troupe::training {

plan::Slice TableContext::slice_of(Step step, std::int64_t micro_batch) const {
  const Cursor cursor = timeline.cursor_of(step);
  if (job.train.is_in_lockstep()) return deal().slice_of(cursor, micro_batch);
  return {cursor, timeline.samples_of(step)};
}

NamedTensors TableContext::read(DataSet set, const plan::Slice& slice) const {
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

std::optional<NamedTensors> TableContext::read(Step step) const {
  if (!job.train.is_in_lockstep()) return read(DataSet::train, slice_of(step, 0));
  const plan::Span share = deal().share_at(timeline.cursor_of(step));
  if (share.size() == 0) return std::nullopt;
  return read(DataSet::train, slice_of(step, share.begin));
}

void TableContext::check_stop() const {
  if (stop.stop_requested()) throw PeerError("a later generation has begun");
}

}  // namespace troupe::training

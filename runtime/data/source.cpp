#include "runtime/data/source.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/data/built_in.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::data {

void IndexedSource::read_in_epoch(std::int64_t /*epoch*/, std::span<const std::int64_t> indices,
                                  const NamedTensors& batch) const {
  read(indices, batch);
}

void IndexedSource::shuffle(std::uint64_t seed, std::int64_t epoch,
                            std::span<std::int64_t> places) const {
  const plan::Shuffle order(seed, epoch, size());
  for (std::int64_t& place : places) place = order[place];
}

const Field& IndexedSource::field(const std::string& name) const {
  const auto found = std::ranges::find(fields(), name, &Field::name);
  if (found != fields().end()) return *found;
  std::vector<std::string> names;
  for (const Field& field : fields()) names.push_back(quote(field.name));
  throw InputError(concat(fields().front().origin, ": has no tensor named ", quote(name),
                          "; it has ", join(names)));
}

job::Registry<SourceFactory>& source_registry() {
  static job::Registry<SourceFactory> registry("data.kind", {{"idx", open_idx},
                                                             {"tensors", open_tensors},
                                                             {"images", open_images},
                                                             {"text", open_text},
                                                             {"csv", open_records},
                                                             {"slots", open_records}});
  return registry;
}

Sources open_sources(const job::Job& job) {
  Sources sources = source_registry().find(job, job.data.kind)(job);
  if (sources.train->size() == 0) throw job.error_at("data.train", "holds no samples");
  if (!sources.test) return sources;
  if (sources.test->size() == 0) throw job.error_at("data.test", "holds no samples");
  for (const Field& tested : sources.test->fields()) {
    const auto trained = std::ranges::find(sources.train->fields(), tested.name, &Field::name);
    if (trained != sources.train->fields().end() && trained->shape != tested.shape) {
      throw InputError(concat(tested.origin, ": a sample's ", quote(tested.name), " has shape [",
                              join(tested.shape), "], but [", join(trained->shape), "] in ",
                              trained->origin));
    }
  }
  return sources;
}

std::vector<std::int64_t> batch_shape(const Field& field, std::int64_t count) {
  std::vector<std::int64_t> shape = field.shape;
  shape.insert(shape.begin(), count);
  return shape;
}

}  // namespace troupe::data

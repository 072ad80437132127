#include "runtime/data/source.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/data/arrays.hpp"
#include "runtime/data/text_source.hpp"

namespace troupe::data {

const Field& IndexedSource::field(const std::string& name) const {
  const auto found = std::ranges::find(fields(), name, &Field::name);
  if (found != fields().end()) return *found;
  std::vector<std::string> names;
  for (const Field& field : fields()) names.push_back(quote(field.name));
  throw InputError(concat(fields().front().origin, ": has no tensor named ", quote(name),
                          "; it has ", join(names)));
}

job::Registry<SourceFactory>& source_registry() {
  static job::Registry<SourceFactory> registry(
      "data.kind", {{"idx", open_idx}, {"tensors", open_tensors}, {"text", open_text}});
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

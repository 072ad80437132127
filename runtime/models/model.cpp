#include "runtime/models/model.hpp"

#include <ATen/Context.h>

#include "runtime/models/built_in.hpp"

namespace troupe::models {

// Made only when asked for, because seeding costs more than a small layer.
const at::Generator& Context::generator() {
  if (!seeded) {
    seeded = at::globalContext().defaultGenerator(device).clone();
    seeded->set_current_seed(key);
  }
  return *seeded;
}

job::Registry<ModelFactory>& model_registry() {
  static job::Registry<ModelFactory> registry(
      "model.kind", {{"mlp", make_mlp}, {"resnet", make_resnet}, {"gpt2", make_gpt2}});
  return registry;
}

Model make_model(const job::Job& job, const data::IndexedSource& train) {
  return model_registry().find(job, job.model.kind)(job, train);
}

NamedTensors select(const NamedTensors& batch, const std::vector<std::string>& names) {
  NamedTensors selected;
  for (const std::string& name : names) selected.emplace(name, batch.at(name));
  return selected;
}

}  // namespace troupe::models

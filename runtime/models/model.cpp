#include "runtime/models/model.hpp"

#include <ATen/Context.h>
#include <torch/csrc/autograd/autograd.h>

#include "runtime/models/built_in.hpp"
#include "runtime/models/user_error.hpp"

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
  static job::Registry<ModelFactory> registry("model.kind", {{"mlp", make_mlp},
                                                             {"resnet", make_resnet},
                                                             {"gpt2", make_gpt2},
                                                             {"wide_deep", make_wide_deep},
                                                             {"torchscript", make_torchscript}});
  return registry;
}

Model make_model(const job::Job& job, const data::IndexedSource& train) {
  return model_registry().find(job, job.model.kind)(job, train);
}

bool is_frozen(const job::Model& model, const Parameter& parameter) {
  return parameter.is_frozen || job::matches(model.freeze, parameter.name);
}

std::vector<data::Column> slots_in(const data::Field& keys) {
  std::vector<data::Column> slots = keys.columns;
  const std::int64_t values = slots.empty() ? c10::multiply_integers(keys.shape) : 0;
  for (std::int64_t number = 1; number <= values; ++number)
    slots.push_back({std::to_string(number)});
  return slots;
}

std::int64_t features_of(const job::Job& job, const Lookup& lookup) {
  const auto table = job.tables.find(lookup.table);
  return lookup.width +
         (table != job.tables.end() && table->second.cvm == job::Cvm::features ? 2 : 0);
}

NamedTensors select(const NamedTensors& batch, const std::vector<std::string>& names) {
  NamedTensors selected;
  for (const std::string& name : names) selected.emplace(name, batch.at(name));
  return selected;
}

void backward(const job::Job& job, const std::vector<at::Tensor>& roots,
              const std::vector<at::Tensor>& gradients) {
  if (roots.empty()) return;
  const auto run = [&] { torch::autograd::backward(roots, gradients); };
  for (const char* kind : {"mlp", "resnet", "gpt2", "wide_deep"}) {
    if (job.model.kind == kind) return run();
  }
  run_user_code("the backward pass", run);
}

}  // namespace troupe::models

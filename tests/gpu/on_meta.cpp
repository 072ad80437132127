// Passes two samples through a job's model on LibTorch's meta device, and prints where the output
// is. That device computes nothing, but like a GPU it refuses tensors that were left on the CPU.

#include <iostream>

#include <ATen/ops/empty.h>

#include "runtime/job/job_file.hpp"
#include "runtime/training/inspect/trial.hpp"

int main(int argc, char** argv) try {
  using namespace troupe;
  ensure(argc == 2, "it takes a job file");
  const job::Job job = job::load(argv[1], {}).job;
  const data::Sources sources = data::open_sources(job);
  const models::Model model = models::make_model(job, *sources.train);
  NamedTensors tensors = models::select(training::first_samples(*sources.train, 2), model.inputs);
  for (auto& entry : tensors) entry.second = entry.second.to(at::kMeta);
  for (const models::LayerRecipe& recipe : model.layers) {
    models::State state(0, 1, at::kMeta);
    const auto layer = recipe.make(state);
    for (models::Variable* variable : state.variables()) {
      variable->value = at::empty(variable->shape, at::dtype(variable->type).device(at::kMeta));
    }
    models::Context context{.device = at::kMeta};
    tensors = layer->forward(tensors, context);
  }
  std::cout << tensors.at("output").device() << '\n';
} catch (const std::exception& error) {
  std::cerr << troupe::headline_of(error) << '\n';
  return 1;
}

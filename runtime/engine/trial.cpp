#include "runtime/engine/trial.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include "messages/text.hpp"
#include "runtime/data/feeder.hpp"
#include "runtime/models/backward.hpp"
#include "runtime/models/user_error.hpp"

namespace troupe::engine {

NamedTensors first_samples(const data::IndexedSource& source, std::int64_t samples) {
  return data::read_batch(source, {.count = std::min(samples, source.size())}, std::nullopt);
}

namespace {

NamedTensors first_inputs(const job::Job& job, const models::Model& model,
                          const data::IndexedSource& source, std::int64_t samples) {
  for (const std::string& name : model.inputs) source.field(name);
  NamedTensors inputs = models::select(first_samples(source, samples), model.inputs);
  for (const models::Lookup& lookup : model.lookups) {
    const auto slots = std::ssize(models::slots_in(source.field(lookup.field)));
    inputs[lookup.table] =
        at::zeros({std::min(samples, source.size()), slots, models::features_of(job, lookup)});
  }
  return inputs;
}

/// Passes `tensors` through `run(layer, state, tensors)` for each layer in turn.
template <class Run>
NamedTensors walk(const job::Job& job, const models::Model& model, NamedTensors tensors, Run run) {
  for (const models::LayerRecipe& recipe : model.layers) {
    try {
      models::State state;
      const auto layer = recipe.make(state);
      for (models::Variable* variable : state.variables()) {
        variable->value = at::zeros(variable->shape, variable->type);
        // The values of a mask or of indices can decide shapes.
        if (variable->value.is_floating_point()) continue;
        at::Generator generator = at::detail::createCPUGenerator();
        variable->initializer(variable->value, generator);
      }
      tensors = run(*layer, state, tensors);
    } catch (const c10::Error& error) {
      throw job.error_at("model.kind", concat("layer ", quote(recipe.name), " fails on the data: ",
                                              printable(error.what_without_backtrace())));
    } catch (const models::UserError& error) {
      throw job.error_at("model.kind", concat("in a trial on the data, ", error.what()));
    }
  }
  return tensors;
}

/// The same values, with a graph of their own.
NamedTensors cut_loose(NamedTensors tensors) {
  for (auto& [name, tensor] : tensors) {
    if (tensor.defined()) tensor = tensor.detach().requires_grad_(tensor.requires_grad()).clone();
  }
  return tensors;
}

/// This thread's own time, which other programs on the host do not distort.
double thread_seconds() {
  timespec now{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

std::vector<double> time_once(const job::Job& job, const models::Model& model,
                              const NamedTensors& inputs) {
  constexpr double long_enough_seconds = 0.02;
  constexpr int most_repeats = 5;
  std::vector<double> seconds;
  const auto time = [&](models::Layer& layer, models::State& state, const NamedTensors& tensors) {
    for (models::Parameter& parameter : state.parameters()) {
      if (models::is_frozen(job.model, parameter)) continue;
      parameter.gradient = at::zeros_like(parameter.value);
      parameter.value.requires_grad_();
    }
    double& best = seconds.emplace_back(INFINITY);
    NamedTensors outputs;
    for (int repeat = 0; repeat < 2 || (repeat < most_repeats && best < long_enough_seconds);
         ++repeat) {
      const NamedTensors own_inputs = cut_loose(tensors);
      const double start = thread_seconds();
      models::Context context;
      outputs = layer.forward(own_inputs, context);
      std::vector<at::Tensor> roots;
      for (const auto& entry : outputs) {
        if (entry.second.defined() && entry.second.requires_grad()) roots.push_back(entry.second);
      }
      std::vector<at::Tensor> gradients(roots.size());
      std::ranges::transform(roots, gradients.begin(), &at::Tensor::detach);
      models::backward(job, roots, gradients);
      best = std::min(best, thread_seconds() - start);
    }
    return cut_loose(outputs);
  };
  walk(job, model, inputs, time);
  return seconds;
}

}  // namespace

NamedTensors try_model(const job::Job& job, const models::Model& model,
                       const data::IndexedSource& source) {
  const c10::NoGradGuard no_gradients;
  return walk(job, model, first_inputs(job, model, source, 1),
              [](models::Layer& layer, models::State& /*state*/, const NamedTensors& tensors) {
                models::Context context;
                return layer.forward(tensors, context);
              });
}

watch::Trial try_layers(const job::Job& job, const models::Model& model,
                        const data::IndexedSource& source) {
  const c10::NoGradGuard no_gradients;
  // Few other axes have this length, so the samples' is told apart by it.
  watch::Trial trial{.samples = std::min<std::int64_t>(3, source.size())};
  walk(job, model, first_inputs(job, model, source, trial.samples),
       [&](models::Layer& layer, models::State& /*state*/, const NamedTensors& tensors) {
         models::Context context;
         NamedTensors outputs = layer.forward(tensors, context);
         watch::Trial::Shapes& shapes = trial.outputs.emplace_back();
         for (const auto& [name, tensor] : outputs) {
           if (tensor.defined()) shapes[name] = tensor.sizes().vec();
         }
         return outputs;
       });
  return trial;
}

std::vector<double> time_layers(const job::Job& job, const models::Model& model,
                                const data::IndexedSource& source, std::int64_t micro_batch) {
  constexpr double budget_seconds = 0.5;
  const int usual_threads = at::get_num_threads();
  const int share = std::max(1, usual_threads / static_cast<int>(job.cluster.workers));
  at::set_num_threads(static_cast<int>(job.cluster.threads.value_or(share)));

  std::vector<double> seconds = time_once(job, model, first_inputs(job, model, source, 1));
  const double affordable = budget_seconds / std::reduce(seconds.begin(), seconds.end());
  const auto samples =
      static_cast<std::int64_t>(std::min(affordable, static_cast<double>(micro_batch)));
  if (samples > 1) seconds = time_once(job, model, first_inputs(job, model, source, samples));
  at::set_num_threads(usual_threads);
  return seconds;
}

}  // namespace troupe::engine

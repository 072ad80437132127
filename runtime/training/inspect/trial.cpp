#include "runtime/training/inspect/trial.hpp"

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
#include "runtime/models/model.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/os/host.hpp"

namespace troupe::training {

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

NamedTensors forward(models::Layer& layer, models::State& /*state*/, const NamedTensors& tensors) {
  const c10::NoGradGuard no_gradients;
  models::Context context;
  return layer.forward(tensors, context);
}

}  // namespace

template <class Attempt>
auto Trials::with_fallback(const data::IndexedSource& source, std::int64_t samples,
                           const Attempt& attempt) {
  if (!weights_) {
    try {
      return attempt(std::min(samples, source.size()));
    } catch (const InputError&) {
      weights_.emplace(job_, model_);
    }
  }
  return attempt(std::min(micro_batch_, source.size()));
}

NamedTensors Trials::walk(const data::IndexedSource& source, std::int64_t samples,
                          const Pass& pass) const {
  NamedTensors tensors = first_inputs(job_, model_, source, samples);
  for (const models::LayerRecipe& recipe : model_.layers) {
    try {
      models::State state;
      const auto layer = recipe.make(state);
      for (models::Variable* variable : state.variables()) {
        variable->value = at::zeros(variable->shape, variable->type);
        if (weights_) {
          variable->value.copy_(weights_->value_of(*variable));
        } else if (!variable->value.is_floating_point()) {
          // The values of a mask or of indices can decide shapes.
          at::Generator generator = at::detail::createCPUGenerator();
          variable->initializer(variable->value, generator);
        }
      }
      tensors = pass(*layer, state, tensors);
    } catch (const c10::Error& error) {
      throw job_.error_at("model.kind", concat("layer ", quote(recipe.name), " fails on the data: ",
                                               printable(error.what_without_backtrace())));
    } catch (const models::UserError& error) {
      throw job_.error_at("model.kind", concat("in a trial on the data, ", error.what()));
    }
  }
  return tensors;
}

std::vector<double> Trials::time_once(const data::IndexedSource& source,
                                      std::int64_t samples) const {
  constexpr double long_enough_seconds = 0.02;
  constexpr int most_repeats = 5;
  std::vector<double> seconds;
  const auto time = [&](models::Layer& layer, models::State& state, const NamedTensors& tensors) {
    for (models::Parameter& parameter : state.parameters()) {
      if (models::is_frozen(job_.model, parameter)) continue;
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
      models::backward(job_, roots, gradients);
      best = std::min(best, thread_seconds() - start);
    }
    return cut_loose(outputs);
  };
  walk(source, samples, time);
  return seconds;
}

models::Sampled Trials::run(const data::IndexedSource& source,
                            const std::vector<std::string>& targets) {
  // With one sample, a `squeeze()` would take the samples' axis.
  return with_fallback(source, std::min<std::int64_t>(2, micro_batch_), [&](std::int64_t samples) {
    return models::Sampled{source, samples, models::select(first_samples(source, samples), targets),
                           walk(source, samples, forward)};
  });
}

watch::Trial Trials::shapes(const data::IndexedSource& source) {
  // Few other axes have this length, so the samples' is told apart by it.
  return with_fallback(source, 3, [&](std::int64_t samples) {
    watch::Trial trial{.samples = samples};
    walk(source, samples,
         [&](models::Layer& layer, models::State& state, const NamedTensors& tensors) {
           NamedTensors outputs = forward(layer, state, tensors);
           watch::Trial::Shapes& shapes = trial.outputs.emplace_back();
           for (const auto& [name, tensor] : outputs) {
             if (tensor.defined()) shapes[name] = tensor.sizes().vec();
           }
           return outputs;
         });
    return trial;
  });
}

void Trials::measure_activations(const data::IndexedSource& source,
                                 std::vector<job::LayerFacts>& layers) {
  with_fallback(source, std::min<std::int64_t>(4, micro_batch_), [&](std::int64_t samples) {
    auto facts = layers.begin();
    const auto measure = [&](models::Layer& layer, models::State& state,
                             const NamedTensors& tensors) {
      for (models::Parameter& parameter : state.parameters())
        parameter.value.requires_grad_(!job_.train.infer &&
                                       !models::is_frozen(job_.model, parameter));
      NamedTensors outputs;
      // The first pass makes what kernels keep for good.
      for (int pass = 0; pass < 2; ++pass) {
        outputs.clear();
        const NamedTensors inputs = cut_loose(tensors);
        const std::int64_t before = os::allocated_bytes();
        models::Context context{.training = !job_.train.infer};
        outputs = layer.forward(inputs, context);
        facts->kept_bytes =
            static_cast<double>(os::allocated_bytes() - before) / static_cast<double>(samples);
      }
      // The loss has its own copy of the scores, and the gradients of both.
      facts->working_bytes = facts->kept_bytes * (facts + 1 == layers.end() ? 3 : 1);
      ++facts;
      return cut_loose(outputs);
    };
    return walk(source, samples, measure);
  });
}

std::vector<double> Trials::time_layers(const data::IndexedSource& source) {
  constexpr double budget_seconds = 0.5;
  const int usual_threads = at::get_num_threads();
  const int share = std::max(1, usual_threads / static_cast<int>(job_.cluster.workers));
  at::set_num_threads(static_cast<int>(job_.cluster.threads.value_or(share)));

  const auto time = [&](std::int64_t samples) { return time_once(source, samples); };
  std::vector<double> seconds = with_fallback(source, 1, time);
  const double affordable = budget_seconds / std::reduce(seconds.begin(), seconds.end());
  const auto samples =
      static_cast<std::int64_t>(std::min(affordable, static_cast<double>(micro_batch_)));
  if (samples > 1 && !weights_) seconds = with_fallback(source, samples, time);
  at::set_num_threads(usual_threads);
  return seconds;
}

}  // namespace troupe::training

#include <algorithm>
#include <numeric>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/initial_weights.hpp"
#include "runtime/models/loss.hpp"
#include "runtime/models/model.hpp"

namespace troupe::engine {
namespace {

NamedTensors first_samples(const data::IndexedSource& source) {
  std::vector<std::int64_t> indices(std::min<std::int64_t>(2, source.size()));
  std::iota(indices.begin(), indices.end(), 0);
  NamedTensors batch;
  for (const data::Field& field : source.fields()) {
    batch[field.name] = at::empty(data::batch_shape(field, std::ssize(indices)), field.type);
  }
  source.read(indices, batch);
  return batch;
}

/// Runs the model with weights of zero. Only one layer has memory at a time, so a model that no
/// single process could hold can be tried too.
NamedTensors try_model(const job::Job& job, const models::Model& model, NamedTensors tensors) {
  const c10::NoGradGuard no_gradients;
  for (const models::LayerRecipe& recipe : model.layers) {
    try {
      models::State state;
      const auto layer = recipe.make(state);
      for (models::Variable* variable : state.variables()) {
        variable->value = at::zeros(variable->shape, variable->type);
      }
      models::Context context;
      tensors = layer->forward(tensors, context);
    } catch (const c10::Error& error) {
      throw job.error_at("model.kind", concat("layer ", quote(recipe.name), " fails on the data: ",
                                              printable(error.what_without_backtrace())));
    }
  }
  return tensors;
}

template <class Variable>
void check_patterns(const job::Job& job, const std::string& key,
                    const std::vector<std::string>& patterns,
                    const std::vector<Variable*>& variables) {
  for (const std::string& pattern : patterns) {
    const auto fits = [&](const Variable* one) { return job::matches({pattern}, one->name); };
    if (std::ranges::any_of(variables, fits)) continue;
    std::vector<std::string> names;
    names.reserve(variables.size());
    for (const Variable* variable : variables) names.push_back(variable->name);
    throw job.error_at(key, concat(quote(pattern), " matches no parameter; the nearest name is ",
                                   quote(job::nearest(pattern, names))));
  }
}

void check_names(const job::Job& job, models::State& state) {
  std::vector<models::Parameter*> parameters;
  for (models::Parameter& parameter : state.parameters()) parameters.push_back(&parameter);
  const auto is_frozen = [&](const auto* one) { return job::matches(job.model.freeze, one->name); };
  if (std::ranges::all_of(parameters, is_frozen)) {
    throw job.error_at("model.freeze", "no parameter is left to train");
  }
  check_patterns(job, "model.freeze", job.model.freeze, parameters);
  for (std::size_t index = 0; index < job.optimizer.groups.size(); ++index) {
    check_patterns(job, concat("optimizer.groups[", index, "].match"),
                   job.optimizer.groups[index].match, parameters);
  }
  const auto is_sharded = [](const auto* one) { return one->sharded_axis.has_value(); };
  if (job.cluster.shards > 1 && std::ranges::none_of(parameters, is_sharded)) {
    throw job.error_at("cluster.shards", "this model has no layers that can be sharded");
  }
}

}  // namespace

JobFacts inspect(const job::Job& job) {
  const auto loss = models::make_loss(job);
  const data::Sources sources = data::open_sources(job);
  const models::Model model = models::make_model(job, *sources.train);

  JobFacts facts{.train_samples = sources.train->size(),
                 .test_samples = sources.test ? sources.test->size() : 0};
  models::State state(0, static_cast<int>(job.cluster.shards));
  for (const models::LayerRecipe& recipe : model.layers) {
    recipe.make(state);
    facts.layers.push_back(recipe.name);
  }
  check_names(job, state);
  InitialWeights(job).check(state.variables());

  for (const auto& source : {sources.train, sources.test}) {
    if (!source) continue;
    for (const std::string& name : model.inputs) source->field(name);
    loss->check(try_model(job, model, models::select(first_samples(*source), model.inputs)), *source);
  }
  for (const models::Parameter& parameter : state.parameters()) {
    facts.parameters += c10::multiply_integers(parameter.shape);
  }
  return facts;
}

}  // namespace troupe::engine

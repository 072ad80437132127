#include "runtime/training/inspect/inspect.hpp"

#include <algorithm>

#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/data/dataset_profile.hpp"
#include "runtime/job/patterns.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/models/gpt2/config.hpp"
#include "runtime/models/gpt2/sample.hpp"
#include "runtime/models/loss.hpp"
#include "runtime/os/host.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/training/inspect/checks.hpp"
#include "runtime/training/inspect/trial.hpp"
#include "runtime/training/optim/fused_step.hpp"
#include "runtime/training/sampling.hpp"
#include "runtime/training/state/initial_weights.hpp"

namespace troupe::training {
namespace {

void check_names(const job::Job& job, models::State& state) {
  std::vector<std::string> names;
  bool any_sharded = false;
  for (const models::Parameter& parameter : state.parameters()) {
    names.push_back(parameter.name);
    any_sharded |= parameter.sharding.has_value();
  }
  const auto is_frozen = [&](const auto& one) { return models::is_frozen(job.model, one); };
  if (std::ranges::all_of(state.parameters(), is_frozen)) {
    throw job.error_at("model.freeze", "no parameter is left to train");
  }
  job::check_patterns(job, "model.freeze", job.model.freeze, names);
  for (std::size_t index = 0; index < job.optimizer.groups.size(); ++index) {
    job::check_patterns(job, concat("optimizer.groups[", index, "].match"),
                        job.optimizer.groups[index].match, names);
  }
  if (job.cluster.shards > 1 && !any_sharded) {
    throw job.error_at("cluster.shards", "this model has no layers that can be sharded");
  }
}

void check_for_tables(const job::Job& job, const models::Model& model, models::State& state) {
  if (job.train.infer && !model.lookups.empty() && job.checkpoint.from.empty()) {
    throw job.error_at(
        "train.infer",
        "the model has sparse tables, which model.init does not hold; give checkpoint.from");
  }
  const bool has_sums = std::ranges::any_of(state.buffers(), &models::Variable::is_summed);
  if (job.train.uses_tables() || (model.lookups.empty() && !has_sums)) return;
  throw job.error_at(
      "train.trainer",
      concat("the model has ", has_sums ? "data norm" : "sparse tables",
             ", which collective cannot train; choose hogwild, parameter_server or another"));
}

job::LayerFacts facts_of(const job::Job& job, const models::LayerRecipe& recipe) {
  models::State state(0, static_cast<int>(job.cluster.shards));
  recipe.make(state);
  constexpr std::int64_t parameter_bytes = sizeof(float);
  job::LayerFacts facts{recipe.name};
  for (const models::Parameter& parameter : state.parameters()) {
    check_size(job, parameter);
    facts.parameters[parameter.name] = c10::multiply_integers(parameter.shape);
    const std::int64_t bytes =
        c10::multiply_integers(state.local_shape(parameter)) * parameter_bytes;
    const auto slots =
        std::ssize(slot_names(job.optimizer, job::group_of(job.optimizer, parameter.name)));
    const bool is_trained = !job.train.infer && !models::is_frozen(job.model, parameter);
    facts.bytes[parameter.name] =
        is_trained ? job::ParameterBytes{bytes, bytes, slots * bytes} : job::ParameterBytes{bytes};
    facts.gathered_bytes += bytes;
  }
  return facts;
}

/// The first that training has, near enough.
std::int64_t micro_batch_of(const job::Job& job, std::int64_t samples) {
  const std::int64_t batch = std::min(job.train.batch, samples);
  if (!job.train.is_in_lockstep()) return batch;
  return job.train.micro_batch.value_or(
      plan::default_micro_batch(batch, job::mesh_of(job.cluster, job.cluster.workers)));
}

void add_layer_times(const job::Cluster& cluster, Trials& trials, const data::IndexedSource& train,
                     job::Facts& facts) {
  if (cluster.stages == 1 || !cluster.net_map.empty() || cluster.balance != job::Balance::time)
    return;
  const std::vector<double> seconds = trials.time_layers(train);
  for (std::size_t layer = 0; layer < seconds.size(); ++layer) {
    facts.layers[layer].seconds = seconds[layer];
  }
}

job::Facts facts_of(const job::Job& job, data::Sources sources) {
  const auto loss = models::make_loss(job, sources);
  const models::Model model = models::make_model(job, *sources.train);

  job::Facts facts{.train_samples = job::samples_per_epoch(job, sources.train->size()),
                   .test_samples = sources.test ? sources.test->size() : 0,
                   .notices = sources.notices};
  models::State state(0, static_cast<int>(job.cluster.shards));
  for (const models::LayerRecipe& recipe : model.layers) {
    recipe.make(state);
    facts.layers.push_back(facts_of(job, recipe));
  }
  check_names(job, state);
  check_for_tables(job, model, state);
  for (const models::Lookup& lookup : model.lookups) facts.tables[lookup.table] = lookup.width;
  InitialWeights(job, model).check(state.variables());

  const auto note = [&](const std::vector<std::string>& notices) {
    for (const std::string& text : notices) {
      if (std::ranges::count(facts.notices, text) == 0) facts.notices.push_back(text);
    }
  };
  note(model.notices);
  note(unread_columns(job, model, *loss));
  note(unknown_columns(job, model, *sources.train));

  const std::int64_t micro_batch = micro_batch_of(job, facts.train_samples);
  Trials trials(job, model, micro_batch);
  for (const auto& source : {sources.train, sources.test}) {
    if (!source) continue;
    for (const std::string& name : loss->targets()) source->field(name);
    if (model.check) model.check(*source);
    check_size(job, *source, micro_batch);
    const models::Sampled trial = trials.run(*source, loss->targets());
    note(loss->check(trial));
    if (models::has_built_in_loss(job) && !job.train.infer && trial.outputs.contains("loss")) {
      note({"the model's own loss is not used: train.loss is taken of its scores"});
    }
    if (source != sources.test) continue;
    facts.metrics = {"loss"};
    for (const models::Tally& metric : loss->metrics(trial.outputs, trial.batch)) {
      facts.metrics.push_back(metric.name);
    }
  }
  if (watch::sees_tensors(job)) {
    watch::check_names(job, model, *sources.train, state, trials.shapes(*sources.train));
  }
  for (const models::Variable* variable : state.variables()) {
    facts.shapes[variable->name] = variable->shape;
    for (const std::string& alias : variable->aliases) facts.shapes[alias] = variable->shape;
  }
  for (const models::Parameter& parameter : state.parameters()) {
    facts.parameters += c10::multiply_integers(parameter.shape);
  }
  facts.files = job::fingerprints_of(job);
  facts.data = describe_data(facts.files, sources);
  add_layer_times(job.cluster, trials, *sources.train, facts);
  return facts;
}

}  // namespace

Inspection inspect(const job::Job& job) {
  const data::Sources sources = data::open_sources(job);
  Inspection inspection{facts_of(job, sources)};
  const auto* profiled = dynamic_cast<const data::Profiled*>(sources.train.get());
  if (const data::DatasetProfile profile = profiled ? profiled->profile() : data::DatasetProfile();
      !profile.empty()) {
    inspection.companions[job::profile_file] = profile.to_json();
  }
  return inspection;
}

void measure_memory(const job::Job& job, job::Facts& facts) {
  const data::Sources sources = data::open_sources(job);
  const models::Model model = models::make_model(job, *sources.train);
  Trials(job, model, micro_batch_of(job, facts.train_samples))
      .measure_activations(*sources.train, facts.layers);
  os::return_freed_memory();
  facts.process_bytes = os::resident_bytes();
}

std::map<std::string, std::string> companions_of(const job::Job& job) {
  if (job.model.kind != "gpt2") return {};
  return models::gpt2::companions_of(job);
}

std::optional<std::string> generate_sample(const job::Job& job,
                                           const std::filesystem::path& model_file) {
  if (job.model.kind != "gpt2" || job.sample.length == 0) return std::nullopt;
  return models::gpt2::write_sample(job, model_file);
}

}  // namespace troupe::training

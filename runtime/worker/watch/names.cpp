#include "runtime/worker/watch/names.hpp"

#include <algorithm>

#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/worker/watch/dump_files.hpp"

namespace troupe::watch {
namespace {

using Names = std::vector<std::string>;

struct Catalogue {
  Names of_instances;  ///< with a row for each
  Names variables;
  Names all;
};

bool has_rows(const models::Shape& shape, const Trial& trial) {
  return !shape.empty() && shape.front() == trial.samples;
}

Catalogue catalogue_of(const job::Job& job, const models::Model& model,
                       const data::IndexedSource& source, models::State& state,
                       const Trial& trial) {
  Catalogue names{.all = {loss_name}};
  for (const data::Field& field : source.fields()) names.of_instances.push_back(field.name);
  for (const models::Lookup& lookup : model.lookups) names.of_instances.push_back(lookup.table);
  for (std::size_t layer = 0; layer < trial.outputs.size(); ++layer) {
    for (const auto& [name, shape] : trial.outputs[layer]) {
      Names& kind = has_rows(shape, trial) ? names.of_instances : names.all;
      kind.push_back(output_name(model.layers[layer].name, name));
      if (layer + 1 == trial.outputs.size()) kind.push_back(name);
    }
  }
  for (const models::Variable& buffer : state.buffers()) names.variables.push_back(buffer.name);
  for (const models::Parameter& parameter : state.parameters()) {
    if (job.cluster.has_ranges()) break;
    names.variables.push_back(parameter.name);
    if (job.train.infer || job::matches(job.model.freeze, parameter.name)) continue;
    names.variables.push_back(gradient_name(parameter.name));
  }
  for (const Names* kind : {&names.of_instances, &names.variables}) {
    names.all.insert(names.all.end(), kind->begin(), kind->end());
  }
  return names;
}

enum class Patterns { allowed, refused };

void require(const job::Job& job, const std::string& key, const Names& wanted, Patterns patterns,
             const Names& known, const std::string& what) {
  constexpr std::size_t most_listed = 24;
  for (const std::string& entry : wanted) {
    const auto fits = [&](const std::string& name) {
      return patterns == Patterns::allowed ? picks({entry}, name) : entry == name;
    };
    if (std::ranges::any_of(known, fits)) continue;
    if (job.cluster.has_ranges() && key != "dump.fields")
      throw job.error_at(key,
                         concat(quote(entry),
                                " is not a buffer or a layer's output, and with cluster.partition "
                                "or cluster.parity no parameter or gradient can be watched"));
    throw job.error_at(key,
                       concat(quote(entry), " is not ", what, "; the nearest name is ",
                              quote(job::nearest(entry, known)),
                              known.size() > most_listed ? "" : ", of " + printable(join(known))));
  }
}

void check_predictions(const job::Job& job, const Trial& trial) {
  constexpr std::int64_t most_values = 1 << 20;
  std::int64_t values = 0;
  for (const auto& output : trial.outputs.back()) {
    if (!has_rows(output.second, trial)) continue;
    values += c10::multiply_integers(output.second) / trial.samples;
  }
  if (values > 0 && values <= most_values) return;
  throw job.error_at("train.infer", concat("the model gives ", counted(values, "value"),
                                           " a sample, and a prediction has 1 to ", most_values));
}

}  // namespace

bool picks(const Names& patterns, const std::string& name) {
  return std::ranges::count(patterns, name) > 0 || job::matches(patterns, name);
}

bool sees_tensors(const job::Job& job) {
  return job.train.infer || !job.report.fetch.empty() || !job.report.check_nan.empty() ||
         !job.dump.fields.empty() || !job.dump.parameters.empty();
}

void check_names(const job::Job& job, const models::Model& model, const data::IndexedSource& source,
                 models::State& state, const Trial& trial) {
  const Catalogue names = catalogue_of(job, model, source, state, trial);
  const std::string any = "a tensor of this job";
  require(job, "report.fetch", job.report.fetch, Patterns::refused, names.all, any);
  require(job, "report.check_nan", job.report.check_nan, Patterns::allowed, names.all, any);
  require(job, "dump.fields", job.dump.fields, Patterns::refused, names.of_instances,
          "a tensor with a row for each instance");
  require(job, "dump.parameters", job.dump.parameters, Patterns::allowed, names.variables,
          "a parameter, a buffer or a gradient");
  if (job.train.infer) check_predictions(job, trial);
  // With agents, only the workers' hosts need have it.
  if (!job.dump.converter.empty() && job.cluster.hosts.empty()) find_converter(job);
}

}  // namespace troupe::watch

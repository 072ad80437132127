#include "runtime/job/script.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <regex>

#include <nlohmann/json.hpp>

#include "messages/text.hpp"
#include "runtime/job/schema.hpp"
namespace troupe {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ScriptCommand, words, folder, variables)
}

namespace troupe::job {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trait, name, value, place)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ParameterBytes, weights, gradient, optimizer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LayerFacts, name, parameters, seconds, bytes,
                                                gathered_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Script, name, checksum, command, settings, traits,
                                                stored_samples, train_samples, test_samples, layers,
                                                metrics, process_bytes, has_frozen, scratch, start)

namespace {

void refuse_ignored_keys(Job& job) {
  static const std::vector<std::string> taken = {"format",
                                                 "seed",
                                                 "output",
                                                 "model.kind",
                                                 "model.init",
                                                 "model.reinit",
                                                 "data.kind",
                                                 "data.shuffle",
                                                 "data.drop_last",
                                                 "train.epochs",
                                                 "train.steps",
                                                 "train.batch",
                                                 "train.micro_batch",
                                                 "train.clip_norm",
                                                 "train.eval_every",
                                                 "train.non_finite",
                                                 "train.reproducible",
                                                 "train.patience",
                                                 "train.min_delta",
                                                 "train.average",
                                                 "train.average_every",
                                                 "train.wire",
                                                 "outer.*",
                                                 "cluster.*",
                                                 "checkpoint.*",
                                                 "report.tensorboard",
                                                 "report.http",
                                                 "report.every"};
  static const std::vector<std::string> left_out = {"cluster.shards", "cluster.recompute",
                                                    "cluster.samplers", "cluster.roles"};
  if (!is_script(job)) throw job.error_at("data.kind", "does not go with a script");
  for (const Key& key : keys_of(job)) {
    if (job.origins.contains(key.name) &&
        (!matches(taken, key.name) || matches(left_out, key.name)))
      throw job.error_at(key.name,
                         "does not go with a script, which has its own model, data and optimizer");
  }
}

}  // namespace

Script Script::parse(std::string_view json) {
  try {
    return nlohmann::json::parse(json).get<Script>();
  } catch (const nlohmann::json::exception& error) {
    throw InputError(concat("a script's description is damaged: ", printable(error.what())));
  }
}

std::string Script::to_json() const { return nlohmann::json(*this).dump(); }

LoadedJob Script::load(const std::vector<std::string>& overrides) const {
  std::string text;
  for (const Trait& setting : settings) text += concat(setting.name, " = ", setting.value, '\n');
  // A place in that text stands for the line of the script that gave the key.
  const auto relocate = [this](const std::string& message) {
    static const std::regex place(R"(^script:(\d+):\d+)");
    std::smatch found;
    if (!std::regex_search(message, found, place)) return message;
    return printable(settings.at(std::stoul(found[1]) - 1).place) + found.suffix().str();
  };
  try {
    LoadedJob loaded = job::parse(text, "script", overrides);
    for (auto& entry : loaded.job.origins) entry.second = relocate(entry.second);
    loaded.job.origins[""] = printable(name);
    refuse_ignored_keys(loaded.job);
    return loaded;
  } catch (const InputError& error) {
    throw InputError(relocate(error.what()));
  }
}

Facts Script::facts() const {
  Facts facts{.train_samples = train_samples,
              .test_samples = test_samples,
              .layers = layers,
              .metrics = metrics,
              .data = lines(),
              .script = std::make_shared<Script>(*this),
              .process_bytes = process_bytes};
  std::map<std::string, std::int64_t> sizes;
  for (const LayerFacts& layer : layers)
    sizes.insert(layer.parameters.begin(), layer.parameters.end());
  for (const auto& entry : sizes) facts.parameters += entry.second;
  return facts;
}

std::vector<std::string> Script::lines() const {
  std::vector<std::string> lines = {concat("a ", printable(name), " with checksum ", checksum)};
  for (const Trait& trait : traits)
    lines.push_back(printable(concat(trait.name, " as ", trait.value, " at ", trait.place)));
  return lines;
}

std::vector<std::string> Script::differences(const Script& later) const {
  constexpr std::size_t most_lines = 5;
  std::map<std::string, Trait> before;
  for (const Trait& trait : traits) before[trait.name] = trait;
  std::vector<std::string> lines;
  for (const Trait& now : later.traits) {
    const auto old = before.extract(now.name);
    if (old && old.mapped().value == now.value) continue;
    lines.push_back(
        concat(now.place, ": ", now.name,
               old ? concat(" was ", old.mapped().value, ", and is now ", now.value) : " is new"));
  }
  for (const auto& [trait_name, old] : before)
    lines.push_back(concat(old.place, ": ", trait_name, " is gone"));
  std::ranges::transform(lines, lines.begin(), printable);
  if (const std::size_t count = lines.size(); count > most_lines) {
    lines.resize(most_lines);
    lines.push_back(concat("and ", count - most_lines, " more"));
  }
  return lines;
}

}  // namespace troupe::job

#include <algorithm>
#include <numeric>

#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/scheduler/job_shape.hpp"

namespace troupe::scheduler {
namespace {

/// Before the range, in it, and after it.
std::vector<int> offloaded_layers(const job::Job& job, const job::Facts& facts) {
  std::vector<std::string> names(facts.layers.size());
  std::ranges::transform(facts.layers, names.begin(), &job::LayerFacts::name);
  const int count = static_cast<int>(names.size());
  const auto place_of = [&](const std::string& name) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) throw job.error_at("offload.layers", job::not_one_of(name, names));
    return static_cast<int>(found - names.begin());
  };
  const std::vector<std::string>& range = job.offload.layers;
  const int first = range.empty() ? std::min(1, count - 1) : place_of(range.front());
  const int last = range.empty() ? std::max(first, count - 2) : place_of(range.back());
  if (last < first) {
    throw job.error_at("offload.layers",
                       concat(quote(names[first]), " comes after ", quote(names[last])));
  }
  return {first, last - first + 1, count - last - 1};
}

/// Unless the job says otherwise, the readers have one layer and the later stages share the rest.
std::vector<int> pipelined_layers(const job::Job& job, int layers, int stages) {
  if (const std::vector<std::int64_t>& given = job.cluster.net_map; !given.empty()) {
    if (std::ssize(given) == stages && std::reduce(given.begin(), given.end()) == layers) {
      return {given.begin(), given.end()};
    }
    throw job.error_at("cluster.net_map",
                       concat("must list ", stages, " layer counts that add up to ", layers,
                              ", not [", join(given), ']'));
  }
  if (layers < stages) {
    throw job.error_at("cluster.stage", concat("the model has ", counted(layers, "layer"),
                                               ", too few for ", stages, " stages"));
  }
  std::vector<int> counts = {1};
  for (int stage = 0; stage < stages - 1; ++stage) {
    counts.push_back(static_cast<int>(plan::share_of(layers - 1, stages - 1, stage).size()));
  }
  return counts;
}

/// The service steps its parameters alone, so no other layer may use them.
void check_untied(const job::Job& job, const job::Facts& facts, const std::vector<int>& counts) {
  std::map<std::string, bool> is_offloaded;
  for (int layer = 0; layer < std::ssize(facts.layers); ++layer) {
    const bool inside = layer >= counts[0] && layer < counts[0] + counts[1];
    for (const auto& [name, size] : facts.layers[layer].parameters) {
      if (is_offloaded.try_emplace(name, inside).first->second == inside) continue;
      throw job.error_at("offload.layers",
                         quote(name) + " is used both within that range and outside it");
    }
  }
}

}  // namespace

Split split_of(const job::Job& job, const job::Facts& facts, int workers) {
  Split split;
  for (const job::Stage& stage : job::stages_of(job, workers))
    split.workers.push_back(static_cast<int>(stage.workers));
  if (job.train.trainer == job::Trainer::offload) {
    split.layers = offloaded_layers(job, facts);
    check_untied(job, facts, split.layers);
  } else {
    split.layers = pipelined_layers(job, static_cast<int>(facts.layers.size()),
                                    static_cast<int>(split.workers.size()));
  }
  return split;
}

}  // namespace troupe::scheduler

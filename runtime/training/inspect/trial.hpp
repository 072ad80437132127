#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtime/job/facts.hpp"
#include "runtime/models/loss.hpp"
#include "runtime/training/state/initial_weights.hpp"
#include "runtime/worker/watch/names.hpp"

namespace troupe::training {

/// A batch of so many, or of all if there are fewer.
NamedTensors first_samples(const data::IndexedSource& source, std::int64_t samples);

/// Runs of a model in the scheduler's process. Only one layer has memory at a time, so a model that
/// no single process could hold can be tried too. They take a few samples and weights of zero,
/// which is quick. A model that fails on those gets a whole micro-batch and its initial weights.
///
/// Each throws `InputError`, naming the layer. All that is referred to must outlive this.
class Trials {
 public:
  Trials(const job::Job& job, const models::Model& model, std::int64_t micro_batch)
      : job_(job), model_(model), micro_batch_(micro_batch) {}

  /// On the first samples of `source`. The batch has those of `targets`.
  models::Sampled run(const data::IndexedSource& source, const std::vector<std::string>& targets);

  /// The shapes of each layer's outputs.
  watch::Trial shapes(const data::IndexedSource& source);

  /// How long each layer takes for a forward and a backward pass on this CPU, with a micro-batch,
  /// or fewer samples if that would take long.
  std::vector<double> time_layers(const data::IndexedSource& source);

  /// Fills in the memory that each layer's activations take. Each holds its own outputs.
  void measure_activations(const data::IndexedSource& source, std::vector<job::LayerFacts>& layers);

 private:
  using Pass = std::function<NamedTensors(models::Layer&, models::State&, const NamedTensors&)>;

  /// Calls `attempt` with so many samples, or as training would if that fails.
  template <class Attempt>
  auto with_fallback(const data::IndexedSource& source, std::int64_t samples,
                     const Attempt& attempt);
  /// Passes the first samples through `pass`, for each layer in turn.
  NamedTensors walk(const data::IndexedSource& source, std::int64_t samples,
                    const Pass& pass) const;
  std::vector<double> time_once(const data::IndexedSource& source, std::int64_t samples) const;

  const job::Job& job_;
  const models::Model& model_;
  std::int64_t micro_batch_;
  std::optional<InitialWeights> weights_;  ///< once a quick trial has failed
};

}  // namespace troupe::training

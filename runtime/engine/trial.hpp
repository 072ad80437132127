#pragma once

// Runs of a model in the scheduler's process, with weights of zero. Only one layer has memory at a
// time, so a model that no single process could hold can be tried too.

#include <vector>

#include "runtime/models/model.hpp"
#include "runtime/watch/names.hpp"

namespace troupe::engine {

/// A batch of so many, or of all if there are fewer.
NamedTensors first_samples(const data::IndexedSource& source, std::int64_t samples);

/// The model's outputs for the first samples of `source`. Throws `InputError`, naming the layer.
NamedTensors try_model(const job::Job& job, const models::Model& model,
                       const data::IndexedSource& source);

/// The shapes of each layer's outputs.
watch::Trial try_layers(const job::Job& job, const models::Model& model,
                        const data::IndexedSource& source);

/// How long each layer takes for a forward and a backward pass on this CPU, with a micro-batch of
/// this size, or a smaller one if that would take long.
std::vector<double> time_layers(const job::Job& job, const models::Model& model,
                                const data::IndexedSource& source, std::int64_t micro_batch);

}  // namespace troupe::engine

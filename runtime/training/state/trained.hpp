#pragma once

#include <algorithm>
#include <optional>

#include "messages/plan.hpp"
#include "runtime/models/state.hpp"
#include "runtime/plan/buckets.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

/// One layer's use of a parameter.
struct PlacedUse {
  models::Use use;
  int chunk = 0;
  std::int64_t number = 0;  ///< among the uses of the whole model
};

/// The parameters that a worker trains, and their places in a flat array, such as the gradients'.
struct Trained {
  std::vector<models::Parameter*>
      parameters;  ///< in the order in which backward passes finish them
  plan::FlatLayout layout;
  at::TensorOptions options;    ///< of such an array
  at::Tensor values;            ///< undefined unless they lie in one themselves
  std::vector<PlacedUse> uses;  ///< in model order; reproducible mode needs them

  std::size_t size() const { return parameters.size(); }

  std::optional<std::size_t> index_of(const std::string& name) const {
    const auto found = std::ranges::find(parameters, name, &models::Parameter::name);
    return found == parameters.end() ? std::nullopt : std::optional(found - parameters.begin());
  }

  /// A tensor for each parameter, on an array that begins with their layout.
  std::vector<at::Tensor> parts_of(const at::Tensor& flat) const {
    std::vector<at::Tensor> parts(size());
    for (std::size_t index = 0; index < size(); ++index) {
      parts[index] = alias(flat, layout.places[index].begin * flat.element_size(),
                           parameters[index]->value.sizes(), flat.scalar_type());
    }
    return parts;
  }
};

/// A parameter that several shards or stages hold alike counts once in the norm, on the first.
inline bool counts_in_norm(const models::Parameter& parameter, const WorkerPlan& plan) {
  const Coordinate at = plan.coordinate();
  const TiedParameter* tied = plan.find_tied(parameter.name);
  return (at.shard == 0 || parameter.sharding) && (!tied || tied->users.front() == at.stage);
}

}  // namespace troupe::training

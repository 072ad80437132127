#pragma once

#include <optional>

#include "runtime/models/loss.hpp"
#include "runtime/training/compute/link.hpp"
#include "runtime/training/compute/network.hpp"

namespace troupe::training {

/// One micro-batch in one chunk of a model, from its forward pass to its backward pass. It must not
/// move between the two.
struct ChunkPass {
  Pass pass;
  NamedTensors outputs;
  NamedTensors input_gradients;  ///< of the inputs that wanted them, once `backward` has run

  /// Readies inputs for autograd. Unlike leaves, they may still be changed in place.
  NamedTensors attach(const Delivery& inputs);
  void forward(const Network& network, const Delivery& inputs, comm::Group* shards = nullptr,
               models::DeferredWork* deferred = nullptr);
  /// Replaces the outputs by their loss.
  models::Tally score(const models::Loss& loss, const NamedTensors& targets);
  /// With the gradients of the outputs, or none after `score`.
  void backward(const job::Job& job, const std::optional<NamedTensors>& gradients);
};

}  // namespace troupe::training

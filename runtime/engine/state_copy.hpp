#pragma once

// Whole state moving between workers.

#include <vector>

#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/engine/groups.hpp"
#include "runtime/models/state.hpp"

namespace troupe::engine {

/// Copies flat arrays from one replica to the others, in pieces that go round the rings in turn.
void broadcast_to_replicas(const Groups& groups, const std::vector<at::Tensor>& arrays, int source);

/// Replaces a flat array by its mean over the replicas.
void average_over_replicas(const Groups& groups, const at::Tensor& array);

/// Copies shard 0's variables to the other shards, but for those that are sharded.
void broadcast_to_shards(const Groups& groups, models::State& state);

/// The whole value of each variable, by name. All shards must call it.
checkpoint::TensorMap gather_variables(const Groups& groups, models::State& state);

}  // namespace troupe::engine

#pragma once

// Whole state moving between workers. An operation that fails leaves garbage in its buffers, so
// none of these receives into state that must survive.

#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/training/groups.hpp"

namespace troupe::training {

/// Copies flat arrays from one replica to the others, in pieces that go round the rings in turn.
void broadcast_to_replicas(const Groups& groups, const std::vector<at::Tensor>& arrays, int source);

/// Takes part in such a copy, for a replica that has the same arrays and must keep them as they
/// are.
void overhear_broadcast(const Groups& groups, const std::vector<at::Tensor>& arrays, int source);

/// Replaces a flat array by its sum over the replicas.
void sum_over_replicas(const Groups& groups, const at::Tensor& array);

/// Gives each replica its range of the sum of their arrays, which may be all of it.
comm::Work sum_into_range(const Groups& groups, const at::Tensor& whole, const at::Tensor& range);

/// Of the ranks' own numbers. `group` is one of `groups`.
std::int64_t largest_in(const Groups& groups, comm::Group& group, std::int64_t own);

/// The shards' blocks, stacked along a new first axis. All shards must call it.
at::Tensor gather_shards(const Groups& groups, const at::Tensor& block);

}  // namespace troupe::training

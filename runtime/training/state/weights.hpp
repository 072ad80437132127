#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/job/sections/model.hpp"
#include "runtime/models/state.hpp"
#include "runtime/plan/buckets.hpp"

namespace troupe::training {

/// The memory of a worker's variables: three flat arrays, of which each variable is a part.
///
/// Buffers, such as batch-norm statistics, follow micro-batch 0 alone, so that all replicas hold
/// one defined state. Every forward pass starts from the committed values. What micro-batch 0 makes
/// of them is proposed, shared before the vote, and committed with the step.
class Weights {
 public:
  /// Gives each variable of `state` its `value`, all zeros.
  Weights(models::State& state, const job::Model& model, at::Device device);

  /// The parameters that are trained, in the order in which backward passes finish them.
  const std::vector<models::Parameter*>& trained() const { return trained_; }
  /// Where those lie in `trained_values`, and so in every array that is `like_trained`.
  const plan::FlatLayout& layout() const { return layout_; }
  const at::Tensor& trained_values() const { return trained_values_; }
  /// The place of a parameter among those that are trained, unless it is frozen.
  std::optional<std::size_t> index_of(const std::string& name) const;
  /// A tensor for each trained parameter, on an array with their layout.
  std::vector<at::Tensor> like_trained(const at::Tensor& flat) const;

  /// All memory that a copy of the model needs.
  std::vector<at::Tensor> arrays() const { return {trained_values_, frozen_values_, buffers_}; }

  bool has_buffers() const { return buffers_.numel() > 0; }
  const at::Tensor& proposed_buffers() const { return proposed_buffers_; }
  /// Proposes the live values of these of the state's buffers.
  void propose_buffers(plan::Span buffers);
  /// Undoes what a forward pass did to them.
  void restore_buffers(plan::Span buffers);
  void restore_buffers() { buffers_.copy_(committed_buffers_); }
  void commit_buffers();
  /// Commits the live values, which were written from outside.
  void adopt_buffers() { committed_buffers_.copy_(buffers_); }

 private:
  void copy_buffers(plan::Span buffers, const at::Tensor& from, const at::Tensor& to) const;

  std::vector<models::Parameter*> trained_;
  plan::FlatLayout layout_;
  at::Tensor trained_values_;
  at::Tensor frozen_values_;
  plan::FlatLayout buffer_layout_;
  at::Tensor buffers_;
  at::Tensor proposed_buffers_;
  at::Tensor committed_buffers_;
};

/// A parameter that several shards or stages hold alike counts once in the norm, on the first.
inline bool counts_in_norm(const models::Parameter& parameter, const WorkerPlan& plan) {
  const Coordinate at = plan.coordinate();
  const TiedParameter* tied = plan.find_tied(parameter.name);
  return (at.shard == 0 || parameter.sharded_axis) && (!tied || tied->users.front() == at.stage);
}

}  // namespace troupe::training

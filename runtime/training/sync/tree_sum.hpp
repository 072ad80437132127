#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/plan/shares.hpp"
#include "runtime/training/groups.hpp"

namespace troupe::training {

/// What stands for a missing term of a sum. Unlike +0, adding it changes no bit of any number.
inline constexpr double absent = -0.0;

/// Finishes the tree of `plan::SumStack` across the replicas, each of which holds the nodes that
/// cover its own micro-batches. Each replica sums one block of the elements for all: an all-to-all,
/// a local sum in tree order, and an all-gather.
class TreeSum {
 public:
  /// `groups` must have replicas, and outlive this.
  explicit TreeSum(const Groups& groups) : groups_(groups) {}

  /// `own` has an array for each of this replica's nodes, or more. The first gets the sum.
  void run(const std::vector<at::Tensor>& own, std::int64_t micro_batches);

 private:
  void plan_for(std::int64_t micro_batches, const at::TensorOptions& options);
  void all_reduce(const at::Tensor& array) const;
  void sum_piece(const std::vector<at::Tensor>& own, plan::Span piece, comm::Group& ring) const;

  const Groups& groups_;
  std::int64_t micro_batches_ = 0;
  std::vector<std::vector<plan::Span>> nodes_;  ///< by replica
  bool order_matters_ = false;
  std::size_t most_nodes_ = 0;
  std::int64_t piece_elements_ = 0;
  std::vector<at::Tensor> received_;  ///< a piece for each node that some replica has
  at::Tensor padded_;                 ///< for a piece that the replicas do not divide
};

}  // namespace troupe::training

#pragma once

// The one order in which reproducible mode sums a batch's micro-batches: a binary tree over their
// numbers. A node covers an aligned run of 2^k of them, cut off at their count, and is the sum of
// its left half and its right half.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/plan/shares.hpp"

namespace troupe::plan {

/// Sums neighbouring nodes, given from left to right, as soon as they make up their parent. It so
/// holds a logarithmic number at a time, on a stack.
class SumStack {
 public:
  explicit SumStack(std::int64_t count = 0) : count_(count) {}

  const std::vector<Span>& nodes() const { return nodes_; }

  /// Calls `add_next_to(level)` each time the top of the stack is to be added to the one below.
  template <class Add>
  void push(Span node, Add add_next_to) {
    while (!nodes_.empty() && are_halves(nodes_.back(), node)) {
      node.begin = nodes_.back().begin;
      nodes_.pop_back();
      add_next_to(nodes_.size());
    }
    nodes_.push_back(node);
  }

 private:
  bool are_halves(Span left, Span right) const {
    return std::has_single_bit(static_cast<std::uint64_t>(left.size())) &&
           left.begin % (2 * left.size()) == 0 &&
           right.end == std::min(count_, left.end + left.size());
  }

  std::int64_t count_;
  std::vector<Span> nodes_;
};

/// The fewest nodes that cover a run of `count` micro-batches.
inline std::vector<Span> nodes_of(Span run, std::int64_t count) {
  SumStack stack(count);
  for (std::int64_t leaf = run.begin; leaf < run.end; ++leaf) {
    stack.push({leaf, leaf + 1}, [](std::size_t /*level*/) {});
  }
  return stack.nodes();
}

}  // namespace troupe::plan

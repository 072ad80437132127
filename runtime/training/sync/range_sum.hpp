#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/plan/sum_tree.hpp"
#include "runtime/training/sync/tree_sum.hpp"

namespace troupe::training {

/// Sums one range of a gradient over micro-batches, in reproducible mode's order. A micro-batch
/// that gives it nothing changes no bit.
class RangeSum {
 public:
  RangeSum() = default;
  explicit RangeSum(std::int64_t micro_batches) : stack_(micro_batches), count_(micro_batches) {}

  /// `terms` has a row for each micro-batch from `first` on, and is written. Those before must have
  /// come, if they ever do.
  void add(std::int64_t first, const at::Tensor& terms) {
    ensure(first >= next_, "micro-batches come once, and in order");
    while (next_ < first) push({});
    for (std::int64_t row = 0; row < terms.size(0) && next_ < count_; ++row) push(terms[row]);
    for (at::Tensor& node : nodes_) {
      if (node.defined() && terms.size(0) > 1 && node.is_alias_of(terms)) node = node.clone();
    }
  }

  void finish(const at::Tensor& total) {
    while (next_ < count_) push({});
    nodes_.empty() || !nodes_.front().defined() ? total.fill_(absent) : total.copy_(nodes_.front());
    nodes_.clear();
  }

 private:
  void push(const at::Tensor& term) {
    nodes_.push_back(term);
    stack_.push({next_, next_ + 1}, [this](std::size_t level) {
      if (!nodes_[level].defined()) {
        nodes_[level] = nodes_.back();
      } else if (nodes_.back().defined()) {
        nodes_[level].add_(nodes_.back());
      }
      nodes_.pop_back();
    });
    ++next_;
  }

  plan::SumStack stack_;
  std::int64_t count_ = 0;
  std::int64_t next_ = 0;
  std::vector<at::Tensor> nodes_;
};

}  // namespace troupe::training

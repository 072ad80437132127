#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/plan/sum_tree.hpp"
#include "runtime/training/groups.hpp"
#include "runtime/training/state/flat.hpp"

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
  void run(const std::vector<at::Tensor>& own, std::int64_t micro_batches) {
    const at::Tensor& sum = own.front();
    if (micro_batches != micro_batches_) plan_for(micro_batches, sum.options());
    if (!order_matters_) return all_reduce(sum);
    for (std::int64_t turn = 0; turn * piece_elements_ < sum.numel(); ++turn) {
      const std::int64_t begin = turn * piece_elements_;
      sum_piece(own, {begin, std::min(begin + piece_elements_, sum.numel())}, groups_.ring(turn));
    }
  }

 private:
  void plan_for(std::int64_t micro_batches, const at::TensorOptions& options) {
    const int replicas = groups_.ring(0).size();
    micro_batches_ = micro_batches;
    nodes_.clear();
    most_nodes_ = 0;
    std::size_t terms = 0;
    for (int replica = 0; replica < replicas; ++replica) {
      nodes_.push_back(
          plan::nodes_of(plan::share_of(micro_batches, replicas, replica), micro_batches));
      terms += nodes_.back().size();
      most_nodes_ = std::max(most_nodes_, nodes_.back().size());
    }
    // Two terms give one sum in either order, so any all-reduce will do.
    order_matters_ = terms > 2;
    if (!order_matters_) return;

    // Small enough to stay in a CPU's cache between the three passes, or to fill a GPU's links.
    const std::int64_t elements = options.device().is_cpu() ? 1 << 18 : 1 << 23;
    piece_elements_ = plan::divide_up(elements, replicas) * replicas;
    if (!padded_.defined()) padded_ = flat_zeros(piece_elements_, options);
    while (received_.size() < most_nodes_)
      received_.push_back(flat_zeros(piece_elements_, options));
  }

  void all_reduce(const at::Tensor& array) const {
    std::vector<comm::Work> works;
    for (const at::Tensor& part : array.chunk(groups_.rings())) {
      works.push_back(
          groups_.ring(works.size()).all_reduce(comm::buffer_of(part), comm::Reduction::sum));
    }
    order_before_compute(works);
  }

  void sum_piece(const std::vector<at::Tensor>& own, plan::Span piece, comm::Group& ring) const {
    const std::int64_t block = plan::divide_up(piece.size(), ring.size());
    const plan::Span whole{0, block * ring.size()};
    const bool needs_padding = whole.size() != piece.size();
    const at::Tensor unpadded = part_of(padded_, {0, piece.size()});

    for (std::size_t node = 0; node < most_nodes_; ++node) {
      // A replica with fewer nodes sends its first again, which nobody reads.
      at::Tensor sent = part_of(own[node < nodes_[ring.rank()].size() ? node : 0], piece);
      if (needs_padding) {
        unpadded.copy_(sent);
        sent = part_of(padded_, whole);
      }
      ring.all_to_all(comm::buffer_of(sent), comm::buffer_of(part_of(received_[node], whole)))
          .order_before_compute();
    }

    plan::SumStack stack(micro_batches_);
    std::vector<at::Tensor> terms;
    for (int replica = 0; replica < ring.size(); ++replica) {
      for (std::size_t node = 0; node < nodes_[replica].size(); ++node) {
        terms.push_back(received_[node].narrow(0, replica * block, block));
        stack.push(nodes_[replica][node], [&](std::size_t level) {
          terms[level].add_(terms.back());
          terms.pop_back();
        });
      }
    }

    const at::Tensor result = part_of(own.front(), piece);
    ring.all_gather(comm::buffer_of(terms.front()),
                    comm::buffer_of(needs_padding ? part_of(padded_, whole) : result))
        .order_before_compute();
    if (needs_padding) result.copy_(unpadded);
  }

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

#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/plan/sum_tree.hpp"
#include "runtime/training/compute/network.hpp"
#include "runtime/training/sync/reducer.hpp"
#include "runtime/training/sync/tree_sum.hpp"

namespace troupe::training {

/// Reproducible mode's reducer: its sums have the same bits wherever their terms were computed.
///
/// 1. Each micro-batch's gradient is written alone, to the top level of a stack of flat arrays, and
///    is then added in the order of `plan::SumStack`.
/// 2. Each layer's use of a tied weight has a sum of its own. Those are added last, in model order.
class TreeReducer : public Reducer {
 public:
  /// The network must keep its layers' uses apart.
  TreeReducer(const Weights& weights, const Network& network, device::Device& device);

  void join(const Groups& groups, const WorkerPlan& plan) override;
  void leave() override;
  void begin_step(std::int64_t micro_batches) override;
  void before(const Backward& pass) override;
  void after(const Backward& pass) override;
  void finish() override;

 private:
  /// One layer's use of a trained parameter.
  struct Term {
    models::Parameter* parameter;
    std::size_t index;               ///< of the original, among the trained
    std::int64_t offset;             ///< in each level
    std::vector<at::Tensor> places;  ///< by level
  };

  struct ChunkSums {
    std::vector<Term> terms;
    plan::SumStack stack;
  };

  /// A parameter with more than one use.
  struct Tied {
    std::size_t index;
    std::vector<at::Tensor> own_sums;  ///< in model order; the first gets the total
    comm::Group* holders = nullptr;    ///< null if all its uses are on this stage
    std::vector<bool> is_own;          ///< for each use in the model
  };

  void add_level(const at::Tensor& array);
  void add_up(const Tied& tied) const;

  const Weights& weights_;
  std::map<int, ChunkSums> chunks_;
  std::vector<at::Tensor> levels_;
  std::int64_t micro_batches_ = 0;
  std::optional<TreeSum> across_replicas_;
  std::vector<Tied> tied_;
};

}  // namespace troupe::training

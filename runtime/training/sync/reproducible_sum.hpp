#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/plan/sum_tree.hpp"
#include "runtime/training/sync/sync.hpp"
#include "runtime/training/sync/tied_sums.hpp"
#include "runtime/training/sync/tree_sum.hpp"

namespace troupe::training {

/// Reproducible mode: these sums have the same bits wherever their terms were computed.
///
/// 1. Each micro-batch's gradient is written alone, to the top level of a stack of flat arrays, and
///    is then added in the order of `plan::SumStack`.
/// 2. Each layer's use of a tied weight has a sum of its own. Those are added last, in model order.
/// 3. Each parameter's squares are summed whole, in float64, by one rank, into a term of the vote
///    that is the same on every layout. The vote then adds only zeros to it.
class ReproducibleSum : public Sync {
 public:
  ReproducibleSum(const job::Job& job, const Trained& trained, device::Device& device);

  Voter::Layout join(const Groups& groups) override;
  void leave() override;
  void begin_step(std::int64_t micro_batches) override;
  void agree() override;
  void measure(const at::Tensor& squares, bool is_exact) const override;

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

  void before(const Backward& pass) override;
  void after(const Backward& pass) override;
  void choose_measured(const WorkerPlan& plan);
  void add_level(const at::Tensor& array);

  std::map<int, ChunkSums> chunks_;
  std::vector<at::Tensor> levels_;
  std::int64_t micro_batches_ = 0;
  std::optional<TreeSum> across_replicas_;
  std::optional<TiedSums> tied_;
  std::vector<std::pair<at::Tensor, std::int64_t>> measured_;  ///< gradients, and their terms
};

}  // namespace troupe::training

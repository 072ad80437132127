#pragma once

#include <optional>
#include <vector>

#include "runtime/training/sync/sync.hpp"
#include "runtime/training/sync/tied_sums.hpp"

namespace troupe::training {

/// Cuts the gradients into buckets, and sums each over the replicas as soon as it is complete,
/// while the backward pass goes on. Buckets start in one order on all ranks, whatever order
/// autograd finishes them in. Those of a replica that steps alone stay its own.
class SummedGradients : public Sync {
 public:
  SummedGradients(const job::Job& job, const Trained& trained, device::Device& device);

  Voter::Layout join(const Groups& groups) override;
  void leave() override;
  void begin_step(std::int64_t micro_batches) override;
  void agree() override;
  void measure(const at::Tensor& squares, bool is_exact) const override;

 protected:
  /// Begins to sum these elements of the gradients, which may end with the flags.
  virtual void start_sum(comm::Group& ring, plan::Span elements);
  /// Orders all sums that were begun before the next computation.
  virtual void finish_sums() { order_before_compute(reductions_); }

 private:
  void after(const Backward& pass) override { complete_leading(pass.completes); }
  /// No more of this step's work touches the first `count` parameters.
  void complete_leading(std::size_t count);
  void start_complete_buckets();
  void start(std::size_t bucket);

  const std::vector<models::Parameter*>& parameters_;

  std::vector<plan::Bucket> buckets_;

  const Groups* groups_ = nullptr;
  bool sums_ = false;  ///< whether there are replicas to sum with
  std::optional<TiedSums> tied_;
  std::vector<at::Tensor> measured_;  ///< the runs of gradients whose norm this rank takes

  std::vector<bool> complete_;
  std::size_t leading_complete_ = 0;  ///< how many parameters at the front are
  std::size_t started_ = 0;
  std::vector<comm::Work> reductions_;
};

}  // namespace troupe::training

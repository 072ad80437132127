#pragma once

#include <vector>

#include "runtime/training/compute/network.hpp"
#include "runtime/training/sync/reducer.hpp"

namespace troupe::training {

/// Cuts the gradients into buckets, and sums each over the replicas as soon as it is complete,
/// while the backward pass goes on. Buckets start in one order on all ranks, whatever order
/// autograd finishes them in.
class BucketReducer : public Reducer {
 public:
  /// Under `Average::weights` the gradients stay this replica's own.
  BucketReducer(const Weights& weights, const Network& network, device::Device& device,
                job::Average average, std::int64_t bucket_bytes);

  void join(const Groups& groups, const WorkerPlan& plan) override;
  void leave() override;
  void begin_step(std::int64_t micro_batches) override;
  void before(const Backward& pass) override { in_last_backward_ = pass.ends_step; }
  void after(const Backward& pass) override;
  void finish() override;

 private:
  struct Tied {
    std::size_t index;
    comm::Group* holders;
  };

  /// No more of this step's work touches the first `count` parameters.
  void complete_leading(std::size_t count);
  void start_complete_buckets();
  void start(std::size_t bucket);

  const Weights& weights_;
  const Network& network_;
  const std::vector<models::Parameter*>& parameters_;
  job::Average average_;
  std::vector<plan::Bucket> buckets_;
  std::vector<at::Tensor> bucket_values_;

  const Groups* replicas_ = nullptr;  ///< null if there are none to sum with
  std::vector<Tied> tied_;

  bool in_last_backward_ = false;
  std::vector<bool> complete_;
  std::size_t leading_complete_ = 0;  ///< how many parameters at the front are
  std::size_t started_ = 0;
  std::vector<comm::Work> reductions_;
};

}  // namespace troupe::training

#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/groups.hpp"
#include "runtime/engine/weights.hpp"

namespace torch::autograd {
struct Node;
}

namespace troupe::engine {

/// Collects gradients in flat buckets, and sums each over the replicas as soon as it is complete,
/// while the backward pass goes on.
///
/// 1. Buckets start in one order on all ranks, whatever order autograd finishes them in.
/// 2. A parameter that this rank did not use contributes zeros. A flag for each parameter rides in
///    the last bucket, so that all ranks learn which were used by none.
/// 3. The copies of a weight that is tied across stages end with one sum, and so stay equal.
class Reducer {
 public:
  /// Gives each trained parameter its `gradient`.
  Reducer(const Weights& weights, device::Device& device, std::int64_t bucket_bytes);
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  ~Reducer();

  /// Under `Average::weights` the gradients stay this replica's own.
  void join(const Groups& groups, const WorkerPlan& plan, job::Average average);

  void begin_step();
  /// The next backward pass is the step's last, so the parameters that it visits are complete.
  void expect_last_backward() { in_last_backward_ = true; }
  /// No more of this step's work touches the first `count` parameters.
  void complete_leading(std::size_t count);
  /// Starts the remaining buckets, and orders all of them before the next computation.
  void finish();

  const at::Tensor& gradients() const { return gradients_; }
  /// By trained parameter: whether any rank used it. Valid once the device has been synchronised.
  const std::vector<bool>& used();

 private:
  void collect(std::size_t index);
  void start_complete_buckets();
  void start(std::size_t bucket);
  void upload_flags();

  struct TiedParameter {
    std::size_t index;
    comm::Group* holders;
  };

  const Weights& weights_;
  const std::vector<models::Parameter*>& parameters_;
  device::Device& device_;
  std::vector<plan::Bucket> buckets_;
  at::Tensor gradients_;
  std::vector<at::Tensor> bucket_values_;
  at::Tensor flags_;         ///< the end of the last bucket
  at::Tensor staged_flags_;  ///< on their way there, and on their way back
  std::vector<std::shared_ptr<torch::autograd::Node>> accumulators_;

  const Groups* replicas_ = nullptr;  ///< null if there are none to sum with
  std::vector<TiedParameter> tied_;

  bool in_last_backward_ = false;
  std::vector<bool> complete_;
  std::size_t leading_complete_ = 0;  ///< how many parameters at the front are
  std::size_t started_ = 0;
  std::vector<comm::Work> reductions_;
  std::vector<bool> used_;
};

}  // namespace troupe::engine

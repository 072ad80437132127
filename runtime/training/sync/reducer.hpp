#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/training/groups.hpp"
#include "runtime/training/state/weights.hpp"

namespace torch::autograd {
struct Node;
}

namespace troupe::training {

/// One backward pass of a step.
struct Backward {
  int chunk = 0;
  int micro_batch = 0;
  bool ends_chunk = false;  ///< nothing later in the step adds to this chunk's gradients
  bool ends_step = false;
};

/// Collects a worker's gradients in one flat array, and sums them over replicas and tied weights.
///
/// 1. A parameter that this rank did not use contributes nothing. A flag for each parameter rides
///    at the end of the array, so that all ranks learn which were used by none.
/// 2. The copies of a weight that is tied across stages end with one sum, and so stay equal.
/// 3. Finished gradients stay as they are until the next step begins, in whichever generation.
class Reducer {
 public:
  Reducer(const Reducer&) = delete;
  Reducer& operator=(const Reducer&) = delete;
  virtual ~Reducer();

  /// Both must last until `leave`, which must follow the end of the groups.
  virtual void join(const Groups& groups, const WorkerPlan& plan) = 0;
  virtual void leave() = 0;

  /// The global batch has so many micro-batches.
  virtual void begin_step(std::int64_t micro_batches) = 0;
  virtual void before(const Backward& pass) = 0;
  virtual void after(const Backward& pass) = 0;
  /// Starts the remaining sums, and orders all of them before the next computation.
  virtual void finish() = 0;

  /// It begins with the layout of the trained weights.
  const at::Tensor& gradients() const { return gradients_; }
  /// By trained parameter: whether any rank used it. Valid once the device has been synchronised.
  const std::vector<bool>& used();

 protected:
  /// The flags come after so many `elements`.
  Reducer(const Weights& weights, device::Device& device, std::int64_t elements);

  /// Has what autograd computes for a parameter added to its `gradient`, and then `done` called,
  /// once in each backward pass that reaches it.
  void watch(models::Parameter& parameter, const std::function<void()>& done);

  void set_flag(std::size_t index, bool is_used);
  at::Tensor flag(std::size_t index) const { return flags_[static_cast<std::int64_t>(index)]; }
  void upload_flags();
  void download_flags();

 private:
  device::Device& device_;
  at::Tensor gradients_;
  at::Tensor flags_;
  at::Tensor staged_flags_;  ///< on their way there, and on their way back
  std::vector<bool> used_;
  std::vector<std::shared_ptr<torch::autograd::Node>> accumulators_;
};

}  // namespace troupe::training

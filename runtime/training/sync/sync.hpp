#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "runtime/job/job.hpp"
#include "runtime/training/state/trained.hpp"
#include "runtime/training/sync/vote.hpp"

namespace torch::autograd {
struct Node;
}

namespace troupe::training {

/// A GPU needs large messages to fill its links. A CPU does best with what is still in its cache.
inline std::int64_t bucket_bytes(const job::Job& job, at::Device device) {
  return job.cluster.bucket_bytes.value_or(device.is_cuda() ? 25 << 20 : 1 << 20);
}

/// One backward pass of a step.
struct Backward {
  int chunk = 0;
  std::int64_t micro_batch = 0;
  std::size_t completes = 0;  ///< nothing later in the step adds to so many leading parameters
  bool ends_step = false;
  double weight = 1;  ///< of what autograd computes in it
};

/// How replicas come to agree. It collects a worker's gradients in one flat array.
///
/// 1. A parameter that this rank did not use contributes nothing. A flag for each parameter rides
///    at the end of the array, so that all ranks learn which were used by none.
/// 2. The copies of a weight that is tied across stages end with one sum, and so stay equal.
/// 3. Finished gradients stay as they are until the next step begins, in whichever generation.
class Sync {
 public:
  Sync(const Sync&) = delete;
  Sync& operator=(const Sync&) = delete;
  virtual ~Sync();

  /// `groups` must last until `leave`, which must follow their end. Tells what to vote with.
  virtual Voter::Layout join(const Groups& groups) = 0;
  virtual void leave() = 0;

  /// The global batch has so many micro-batches.
  virtual void begin_step(std::int64_t micro_batches) = 0;
  /// Calls `run`, and takes the gradients that autograd computes in that.
  void backward(const Backward& pass, const std::function<void()>& run);
  /// Whether a pass has given a parameter a gradient twice, as nested backward passes can.
  bool has_seen_repeats() const { return has_seen_repeats_; }
  /// Starts the remaining sums, and orders all of them before the next computation.
  virtual void agree() = 0;
  /// Adds this rank's terms of the squared norm. Unless `is_exact`, they may overflow float32.
  virtual void measure(const at::Tensor& squares, bool is_exact) const = 0;

  /// What rounding has left out of this replica's gradients, in their layout. It may be undefined.
  virtual at::Tensor residual() const { return {}; }
  /// The finished gradients are about to be applied.
  virtual void commit() {}

  /// It begins with the layout of the trained parameters.
  const at::Tensor& gradients() const { return gradients_; }
  /// By trained parameter: whether any rank used it. Valid once the device has been synchronised.
  const std::vector<bool>& used();

 protected:
  /// The flags come after so many `elements`. `trained` must outlive this.
  Sync(const Trained& trained, device::Device& device, std::int64_t elements);

  /// Has what autograd computes for a parameter added to its `gradient`, and then `done` called,
  /// once in each backward pass that reaches it.
  void watch(models::Parameter& parameter, const std::function<void(const Backward&)>& done);
  void set_flag(std::size_t index, bool is_used);
  const at::Tensor& flags() const { return flags_; }
  void upload_flags();
  void download_flags();

  const Trained& trained_;

 private:
  virtual void before(const Backward& /*pass*/) {}
  virtual void after(const Backward& pass) = 0;

  device::Device& device_;
  at::Tensor gradients_;
  at::Tensor flags_;
  at::Tensor staged_flags_;  ///< on their way there, and on their way back
  std::vector<bool> used_;
  const Backward* pass_ = nullptr;  ///< the one that is running
  std::int64_t passes_ = 0;
  bool has_seen_repeats_ = false;
  std::vector<std::pair<std::shared_ptr<torch::autograd::Node>, std::uintptr_t>> hooks_;
};

}  // namespace troupe::training

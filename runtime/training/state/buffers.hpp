#pragma once

#include <algorithm>

#include "runtime/plan/buckets.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

/// The state that forward passes write, such as batch-norm statistics. It follows micro-batch 0
/// alone, so that all replicas hold one defined state. Every pass starts from the committed values.
/// What micro-batch 0 makes of them is proposed, shared before the vote, and committed with the
/// step.
class Buffers {
 public:
  Buffers(std::vector<at::Tensor> live, at::Device device) : live_(std::move(live)) {
    std::vector<std::int64_t> bytes(live_.size());
    std::ranges::transform(live_, bytes.begin(), &at::Tensor::nbytes);
    const plan::FlatLayout layout = plan::lay_out(bytes, 1);
    for (Copy* copy : {&proposed_, &committed_}) {
      copy->bytes = flat_zeros(layout.size, at::dtype(at::kByte).device(device));
      for (std::size_t index = 0; index < live_.size(); ++index) {
        copy->parts.push_back(alias(copy->bytes, layout.places[index].begin, live_[index].sizes(),
                                    live_[index].scalar_type()));
      }
    }
  }

  plan::Span all() const { return {0, std::ssize(live_)}; }
  /// Commits the live values, which were written from outside.
  void adopt() const { copy(all(), live_, committed_.parts); }
  /// For a replica that steps alone: its first micro-batch takes the place of micro-batch 0.
  void follow(std::int64_t micro_batch) { followed_ = micro_batch; }
  /// After a forward pass that may have written these.
  void end_pass(plan::Span written, std::int64_t micro_batch) const {
    if (micro_batch == followed_) copy(written, live_, proposed_.parts);
    copy(written, committed_.parts, live_);
  }
  void restore() const { copy(all(), committed_.parts, live_); }
  void share(const Groups& groups) const { broadcast_to_replicas(groups, {proposed_.bytes}, 0); }
  /// Each has all their values.
  const at::Tensor& committed_bytes() const { return committed_.bytes; }
  const at::Tensor& proposed_bytes() const { return proposed_.bytes; }

  void commit() {
    std::swap(committed_, proposed_);
    restore();
  }

 private:
  struct Copy {
    at::Tensor bytes;
    std::vector<at::Tensor> parts;
  };

  static void copy(plan::Span which, const std::vector<at::Tensor>& from,
                   const std::vector<at::Tensor>& to) {
    for (std::int64_t index = which.begin; index < which.end; ++index) {
      if (from[index].numel() > 0) to[index].copy_(from[index]);
    }
  }

  std::vector<at::Tensor> live_;
  Copy proposed_;
  Copy committed_;
  std::int64_t followed_ = 0;
};

}  // namespace troupe::training

#pragma once

#include <algorithm>
#include <deque>
#include <utility>

#include "runtime/training/sync/summed_gradients.hpp"
#include "runtime/training/sync/wire_sum.hpp"

namespace troupe::training {

/// `train.wire`. Buckets travel rounded, and what that leaves out is added to the replica's next
/// gradients. The residual is state, so a step changes it only once that is applied.
class RoundedGradients : public SummedGradients {
 public:
  RoundedGradients(const job::Job& job, const Trained& trained, device::Device& device)
      : SummedGradients(job, trained, device),
        wire_(job.train.wire),
        residual_(flat_zeros(trained.layout.size, trained.options)),
        next_residual_(flat_zeros(trained.layout.size, trained.options)) {}

  void leave() override {
    sums_.clear();
    SummedGradients::leave();
  }

  void begin_step(std::int64_t micro_batches) override {
    next_residual_.zero_();
    gradients().zero_();  // a NaN has reached all of its block, and no pass writes the padding
    SummedGradients::begin_step(micro_batches);
  }

  at::Tensor residual() const override { return residual_; }
  void commit() override { std::swap(residual_, next_residual_); }

 private:
  void start_sum(comm::Group& ring, plan::Span elements) override {
    const plan::Span rounded{elements.begin, std::min(elements.end, trained_.layout.size)};
    sums_.emplace_back(wire_, ring, part_of(gradients(), rounded).add_(part_of(residual_, rounded)),
                       part_of(next_residual_, rounded));
    if (rounded.end < elements.end) SummedGradients::start_sum(ring, {rounded.end, elements.end});
  }

  void finish_sums() override {
    for (WireSum& sum : sums_) sum.relay();
    for (WireSum& sum : sums_) sum.finish();
    SummedGradients::finish_sums();
    sums_.clear();
  }

  const job::Wire wire_;
  at::Tensor residual_;
  at::Tensor next_residual_;
  std::deque<WireSum> sums_;
};

}  // namespace troupe::training

#pragma once

#include "runtime/training/collectives.hpp"
#include "runtime/training/sync/summed_gradients.hpp"

namespace troupe::training {

/// `train.average = "weights"`. Each replica steps on its own gradients, and every few steps all
/// take the mean of their weights.
class AveragedWeights : public SummedGradients {
 public:
  AveragedWeights(const job::Job& job, const Trained& trained, device::Device& device)
      : SummedGradients(job, trained, device), period_(job.train.average_every) {}

  bool steps_alone() const override { return true; }
  bool merges_after(Step step, Step last_step) const override {
    return step % period_ == 0 || step == last_step;
  }

  // The sum is taken where the gradients were, so that a failure leaves the weights as they are.
  void merge(int holders, bool is_holder) override {
    if (!groups_->has_replicas()) return;
    const at::Tensor sum = part_of(gradients(), {0, trained_.layout.size});
    is_holder ? sum.copy_(trained_.values) : sum.zero_();
    sum_over_replicas(*groups_, sum);
    groups_->confirm(groups_->ring(0));
    trained_.values.copy_(sum.div_(holders));
  }

 private:
  const Step period_;
};

}  // namespace troupe::training

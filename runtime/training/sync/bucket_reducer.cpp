#include "runtime/training/sync/bucket_reducer.hpp"

#include <algorithm>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

BucketReducer::BucketReducer(const Weights& weights, const Network& network, device::Device& device,
                             job::Average average, std::int64_t bucket_bytes)
    : Reducer(weights, device, weights.layout().size),
      weights_(weights),
      network_(network),
      parameters_(weights.trained()),
      average_(average),
      buckets_(
          plan::cut_into_buckets(weights.layout(), bucket_bytes / std::int64_t{sizeof(float)})) {
  if (!buckets_.empty()) buckets_.back().elements.end = gradients().numel();  // with the flags
  for (const plan::Bucket& bucket : buckets_) {
    bucket_values_.push_back(part_of(gradients(), bucket.elements));
  }

  const std::vector<at::Tensor> places = weights.like_trained(gradients());
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    parameters_[index]->gradient = places[index];
    watch(*parameters_[index], [this, index] {
      if (!in_last_backward_) return;
      complete_[index] = true;
      start_complete_buckets();
    });
  }
}

void BucketReducer::join(const Groups& groups, const WorkerPlan& plan) {
  if (groups.has_replicas() && average_ == job::Average::gradients) replicas_ = &groups;
  for (const GroupPlan& group : groups.connection().groups) {
    if (group.use != GroupUse::tie) continue;
    for (const TiedParameter& parameter : plan.ties[group.number].parameters) {
      if (const auto index = weights_.index_of(parameter.name)) {
        tied_.push_back({*index, &groups.group_for(group)});
      }
    }
  }
}

void BucketReducer::leave() {
  replicas_ = nullptr;
  tied_.clear();
  reductions_.clear();
}

void BucketReducer::begin_step(std::int64_t /*micro_batches*/) {
  in_last_backward_ = false;
  complete_.assign(parameters_.size(), false);
  leading_complete_ = 0;
  started_ = 0;
  for (models::Parameter* parameter : parameters_) parameter->has_gradient = false;
}

// A stage finishes its chunks from the last to the first, which is the buckets' order too.
void BucketReducer::after(const Backward& pass) {
  if (pass.ends_chunk) complete_leading(network_.trained_from(pass.chunk));
}

void BucketReducer::complete_leading(std::size_t count) {
  std::fill_n(complete_.begin(), count, true);
  start_complete_buckets();
}

void BucketReducer::start_complete_buckets() {
  for (; leading_complete_ < complete_.size() && complete_[leading_complete_];
       ++leading_complete_) {
    models::Parameter& parameter = *parameters_[leading_complete_];
    set_flag(leading_complete_, parameter.has_gradient);
    if (!parameter.has_gradient) parameter.gradient.zero_();
  }
  if (!replicas_) return;
  while (started_ < buckets_.size() &&
         static_cast<std::size_t>(buckets_[started_].tensors.end) <= leading_complete_) {
    start(started_++);
  }
  // With no core to spare, this is what moves earlier buckets on.
  if (!reductions_.empty()) reductions_.back().poll();
}

void BucketReducer::start(std::size_t bucket) {
  if (bucket + 1 == buckets_.size()) upload_flags();
  reductions_.push_back(replicas_->ring(bucket).all_reduce(comm::buffer_of(bucket_values_[bucket]),
                                                           comm::Reduction::sum));
}

void BucketReducer::finish() {
  complete_leading(parameters_.size());
  if (reductions_.empty() && tied_.empty()) return;
  if (reductions_.empty()) upload_flags();
  order_before_compute(reductions_);
  for (const Tied& tied : tied_) {
    for (const at::Tensor& values : {parameters_[tied.index]->gradient, flag(tied.index)}) {
      reductions_.push_back(
          tied.holders->all_reduce(comm::buffer_of(values), comm::Reduction::sum));
    }
  }
  order_before_compute(reductions_);
  download_flags();
}

}  // namespace troupe::training

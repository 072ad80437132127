#include "runtime/engine/reducer.hpp"

#include <algorithm>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/autograd/variable.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/engine/flat.hpp"

namespace troupe::engine {

namespace autograd = torch::autograd;

Reducer::Reducer(const Weights& weights, device::Device& device, std::int64_t bucket_bytes)
    : weights_(weights),
      parameters_(weights.trained()),
      device_(device),
      buckets_(
          plan::cut_into_buckets(weights.layout(), bucket_bytes / std::int64_t{sizeof(float)})),
      used_(parameters_.size()) {
  const plan::Span flags{weights.layout().size, weights.layout().size + std::ssize(parameters_)};
  if (!buckets_.empty()) buckets_.back().elements.end = flags.end;
  gradients_ = flat_zeros(flags.end, weights.trained_values().options());
  flags_ = part_of(gradients_, flags);
  staged_flags_ = data::staging_tensor(device, flags_.sizes(), at::kFloat);
  for (const plan::Bucket& bucket : buckets_) {
    bucket_values_.push_back(part_of(gradients_, bucket.elements));
  }

  const std::vector<at::Tensor> places = weights.like_trained(gradients_);
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    parameters_[index]->gradient = places[index];
    // Autograd runs this node once in a pass, after every use of the parameter.
    accumulators_.push_back(autograd::impl::grad_accumulator(parameters_[index]->value));
    accumulators_.back()->add_post_hook(std::make_unique<autograd::utils::LambdaPostHook>(
        [this, index](const autograd::variable_list& outputs, const autograd::variable_list&) {
          collect(index);
          return outputs;
        }));
  }
}

Reducer::~Reducer() = default;

void Reducer::join(const Groups& groups, const WorkerPlan& plan, job::Average average) {
  replicas_ = groups.has_replicas() && average == job::Average::gradients ? &groups : nullptr;
  tied_.clear();
  reductions_.clear();
  for (const GroupPlan& group : groups.connection().groups) {
    if (group.use != GroupUse::tie) continue;
    for (const std::string& name : plan.ties[group.number].parameters) {
      if (const auto index = weights_.index_of(name))
        tied_.push_back({*index, &groups.group_for(group)});
    }
  }
}

void Reducer::begin_step() {
  in_last_backward_ = false;
  complete_.assign(parameters_.size(), false);
  leading_complete_ = 0;
  started_ = 0;
  for (models::Parameter* parameter : parameters_) parameter->has_gradient = false;
}

void Reducer::collect(std::size_t index) {
  models::Parameter& parameter = *parameters_[index];
  if (at::Tensor& fresh = parameter.value.mutable_grad(); fresh.defined()) {
    parameter.add_gradient(fresh.is_sparse() ? fresh.to_dense() : fresh);
    fresh.reset();
  }
  if (!in_last_backward_) return;
  complete_[index] = true;
  start_complete_buckets();
}

void Reducer::start_complete_buckets() {
  for (; leading_complete_ < complete_.size() && complete_[leading_complete_];
       ++leading_complete_) {
    models::Parameter& parameter = *parameters_[leading_complete_];
    staged_flags_.data_ptr<float>()[leading_complete_] = parameter.has_gradient ? 1 : 0;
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

void Reducer::start(std::size_t bucket) {
  if (bucket + 1 == buckets_.size()) upload_flags();
  reductions_.push_back(replicas_->ring(bucket).all_reduce(comm::buffer_of(bucket_values_[bucket]),
                                                           comm::Reduction::sum));
}

void Reducer::upload_flags() {
  device_.upload(flags_.data_ptr(), staged_flags_.data_ptr(), flags_.nbytes());
}

void Reducer::complete_leading(std::size_t count) {
  std::fill_n(complete_.begin(), count, true);
  start_complete_buckets();
}

void Reducer::finish() {
  complete_leading(parameters_.size());
  if (reductions_.empty() && tied_.empty()) return;
  if (reductions_.empty()) upload_flags();
  order_before_compute(reductions_);
  for (const TiedParameter& tied : tied_) {
    const at::Tensor flag = flags_[static_cast<std::int64_t>(tied.index)];
    for (const at::Tensor& values : {parameters_[tied.index]->gradient, flag}) {
      reductions_.push_back(
          tied.holders->all_reduce(comm::buffer_of(values), comm::Reduction::sum));
    }
  }
  order_before_compute(reductions_);
  device_.download(staged_flags_.data_ptr(), flags_.data_ptr(), flags_.nbytes());
}

const std::vector<bool>& Reducer::used() {
  const float* users = staged_flags_.const_data_ptr<float>();
  for (std::size_t index = 0; index < used_.size(); ++index) used_[index] = users[index] > 0;
  return used_;
}

}  // namespace troupe::engine

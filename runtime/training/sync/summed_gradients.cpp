#include "runtime/training/sync/summed_gradients.hpp"

#include <algorithm>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

namespace {

/// The elements of `share` that this worker answers for.
std::vector<plan::Span> runs_to_measure(const Trained& trained, plan::Span share,
                                        const WorkerPlan& plan) {
  constexpr std::int64_t longest_run = 1 << 22;  // float32 sums lose digits beyond some length
  std::vector<plan::Span> runs;
  bool extends_run = false;
  for (std::size_t index = 0; index < trained.size(); ++index) {
    const plan::Span place = trained.layout.places[index];
    const plan::Span own{std::max(place.begin, share.begin), std::min(place.end, share.end)};
    const bool counts = own.size() > 0 && counts_in_norm(*trained.parameters[index], plan);
    if (counts && extends_run && own.end - runs.back().begin <= longest_run) {
      runs.back().end = own.end;  // over the padding, which is zero
    } else if (counts) {
      for (std::int64_t begin = own.begin; begin < own.end; begin += longest_run) {
        runs.push_back({begin, std::min(begin + longest_run, own.end)});
      }
    }
    extends_run = counts;
  }
  return runs;
}

}  // namespace

SummedGradients::SummedGradients(const job::Job& job, const Trained& trained,
                                 device::Device& device)
    : Sync(trained, device, trained.layout.size), parameters_(trained.parameters) {
  const std::int64_t bytes = bucket_bytes(job, trained.options.device());
  buckets_ = plan::cut_into_buckets(trained.layout, bytes / gradients().element_size());
  if (!buckets_.empty()) buckets_.back().elements.end = gradients().numel();  // with the flags

  const std::vector<at::Tensor> places = trained.parts_of(gradients());
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    parameters_[index]->gradient = places[index];
    watch(*parameters_[index], [this, index](const Backward& pass) {
      if (!pass.ends_step) return;
      complete_[index] = true;
      start_complete_buckets();
    });
  }
}

Voter::Layout SummedGradients::join(const Groups& groups) {
  const WorkerPlan& plan = groups.plan();
  groups_ = &groups;
  sums_ = groups.has_replicas() && !plan.steps_alone;
  std::map<std::size_t, std::vector<at::Tensor>> sums_of;
  for (std::size_t index = 0; index < parameters_.size(); ++index)
    sums_of[index] = {parameters_[index]->gradient};
  tied_.emplace(groups, trained_, std::move(sums_of), TiedSums::Order::any);

  // Replicas that sum their gradients hold one set between them, and share the work on its norm.
  const int replica = plan.coordinate().replica;
  const std::int64_t size = trained_.layout.size;
  const plan::Span share =
      sums_ ? plan::share_of(size, plan.mesh.replicas, replica) : plan::Span{0, size};
  for (const plan::Span run : runs_to_measure(trained_, share, plan))
    measured_.push_back(part_of(gradients(), run));
  return {};
}

void SummedGradients::measure(const at::Tensor& squares, bool is_exact) const {
  for (const at::Tensor& run : measured_)
    is_exact ? squares.add_(squared_norm_of(run)) : squares.add_(run.dot(run));
}

void SummedGradients::leave() {
  groups_ = nullptr;
  measured_.clear();
  tied_.reset();
  reductions_.clear();
}

void SummedGradients::begin_step(std::int64_t /*micro_batches*/) {
  complete_.assign(parameters_.size(), false);
  leading_complete_ = 0;
  started_ = 0;
  for (models::Parameter* parameter : parameters_) parameter->has_gradient = false;
}

void SummedGradients::complete_leading(std::size_t count) {
  std::fill_n(complete_.begin(), count, true);
  start_complete_buckets();
}

void SummedGradients::start_complete_buckets() {
  for (; leading_complete_ < complete_.size() && complete_[leading_complete_];
       ++leading_complete_) {
    models::Parameter& parameter = *parameters_[leading_complete_];
    set_flag(leading_complete_, parameter.has_gradient);
    if (!parameter.has_gradient) parameter.gradient.zero_();
  }
  if (!sums_) return;
  while (started_ < buckets_.size() &&
         static_cast<std::size_t>(buckets_[started_].tensors.end) <= leading_complete_) {
    start(started_++);
  }
  // With no core to spare, this is what moves earlier buckets on.
  if (!reductions_.empty()) reductions_.back().poll();
}

void SummedGradients::start(std::size_t bucket) {
  if (bucket + 1 == buckets_.size()) upload_flags();
  start_sum(groups_->ring(bucket), buckets_[bucket].elements);
}

void SummedGradients::start_sum(comm::Group& ring, plan::Span elements) {
  comm::Buffer part = comm::buffer_of(gradients());
  part.data = static_cast<std::byte*>(part.data) + elements.begin * gradients().element_size();
  part.count = elements.size();
  reductions_.push_back(ring.all_reduce(part, comm::Reduction::sum));
}

void SummedGradients::agree() {
  complete_leading(parameters_.size());
  if (started_ == 0 && tied_->is_empty()) return;
  started_ == 0 ? upload_flags() : finish_sums();
  tied_->add_up(flags());
  download_flags();
}

}  // namespace troupe::training

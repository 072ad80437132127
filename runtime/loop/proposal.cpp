#include "runtime/loop/proposal.hpp"

#include <algorithm>
#include <cmath>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::loop {
namespace {

enum Entry { summed_loss, samples, squared_norm, entries };

/// Float32 sums lose digits beyond some length.
constexpr std::int64_t longest_run = 1 << 22;

}  // namespace

Proposal::Proposal(const KeptState& kept, at::Device device)
    : kept_(kept), ballot_(at::zeros({entries}, at::device(device).dtype(at::kDouble))) {
  std::vector<std::int64_t> sizes;
  std::int64_t elements = 0;
  at::ScalarType type = at::kFloat;
  for (const at::Tensor& parameter : kept.trained()) {
    elements += sizes.emplace_back(parameter.numel());
    if (parameter.scalar_type() == at::kDouble) type = at::kDouble;
  }
  sums_ = training::flat_zeros(elements + std::ssize(sizes), at::device(device).dtype(type));
  gradients_ = training::part_of(sums_, {0, elements});
  users_ = training::part_of(sums_, {elements, sums_.numel()});
  for (const at::Tensor& place : gradients_.split_with_sizes(sizes)) {
    places_.push_back(place.view(kept.trained()[places_.size()].sizes()));
  }
  for (const at::Tensor& buffer : kept.buffers()) {
    committed_buffers_.push_back(at::empty(buffer.sizes(), buffer.options()));
    proposed_buffers_.push_back(at::empty(buffer.sizes(), buffer.options().device(device)));
  }
}

void Proposal::begin_step() {
  // Or a loop that clears them after its update would add an interrupted try to the next.
  for (const at::Tensor& parameter : kept_.trained()) parameter.mutable_grad().reset();
  for (std::size_t index = 0; index < committed_buffers_.size(); ++index) {
    committed_buffers_[index].copy_(kept_.buffers()[index].detach());
  }
}

void Proposal::collect(std::int64_t count) {
  count_ = count;
  const at::Tensor used = at::zeros(users_.sizes(), at::kBool);
  for (std::size_t index = 0; index < places_.size(); ++index) {
    const at::Tensor gradient = kept_.trained()[index].grad();
    // The mean of no samples is NaN, and so may its gradients be.
    if (count == 0 || !gradient.defined()) {
      places_[index].zero_();
      continue;
    }
    places_[index].copy_(gradient.detach().to_dense()).mul_(count);
    used.data_ptr<bool>()[index] = true;
  }
  users_.copy_(used);
  for (std::size_t index = 0; index < proposed_buffers_.size(); ++index) {
    proposed_buffers_[index].copy_(kept_.buffers()[index].detach());
  }
}

void Proposal::restore_buffers() const {
  for (std::size_t index = 0; index < committed_buffers_.size(); ++index) {
    kept_.buffers()[index].detach().copy_(committed_buffers_[index]);
  }
}

void Proposal::reduce(const training::Groups& groups) const {
  training::sum_over_replicas(groups, sums_);
  std::vector<at::Tensor> arrays;
  std::ranges::transform(proposed_buffers_, std::back_inserter(arrays), as_bytes);
  training::broadcast_to_replicas(groups, arrays, 0);
}

Vote Proposal::vote(const training::Groups& groups, double loss) const {
  comm::Group& job = groups.job();
  const plan::Span share = plan::share_of(gradients_.numel(), job.size(), job.rank());
  const auto cast = [&](const auto& squares_of) {
    ballot_[summed_loss].fill_(count_ > 0 ? loss * static_cast<double>(count_) : 0);
    ballot_[samples].fill_(count_);
    const at::Tensor squares = ballot_[squared_norm].zero_();
    for (const at::Tensor& run : training::part_of(gradients_, share).split(longest_run)) {
      squares.add_(squares_of(run));
    }
    job.all_reduce(comm::buffer_of(ballot_), comm::Reduction::sum).order_before_compute();
    groups.confirm(job);
    return ballot_.cpu();
  };
  at::Tensor on_host = cast([](const at::Tensor& run) { return run.dot(run); });
  if (std::isinf(on_host[squared_norm].item<double>())) on_host = cast(training::squared_norm_of);

  const double* totals = on_host.const_data_ptr<double>();
  const std::int64_t count = std::llround(totals[samples]);
  return {totals[summed_loss], count, training::is_finite(on_host), std::sqrt(totals[squared_norm]),
          count};
}

void Proposal::apply(double gradient_divisor) const {
  const at::Tensor used = users_.gt(0).cpu();
  for (std::size_t index = 0; index < places_.size(); ++index) {
    const at::Tensor& parameter = kept_.trained()[index];
    parameter.mutable_grad() = used.const_data_ptr<bool>()[index]
                                   ? places_[index].div(gradient_divisor).to(parameter.options())
                                   : at::Tensor();
  }
  for (std::size_t index = 0; index < proposed_buffers_.size(); ++index) {
    kept_.buffers()[index].detach().copy_(proposed_buffers_[index]);
  }
}

}  // namespace troupe::loop

#include "runtime/training/sync/averaged_weights.hpp"

#include <algorithm>
#include <utility>

#include "runtime/plan/balance.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/sync/rounding.hpp"

namespace troupe::training {

AveragedWeights::AveragedWeights(const job::Job& job, const Trained& trained,
                                 const WorkerPlan& plan)
    : Rounds(job),
      settings_(job.outer),
      trained_(trained),
      weights_(flat_zeros(trained.layout.size, trained.options)),
      weight_parts_(trained.parts_of(weights_)) {
  if (settings_.momentum > 0) {
    momentum_ = flat_zeros(trained.layout.size, trained.options);
    momentum_parts_ = trained.parts_of(momentum_);
  }
  std::vector<std::size_t> untied;
  std::vector<std::size_t> tied;
  std::vector<double> sizes;
  for (std::size_t index = trained.size(); index-- > 0;) {  // in model order
    const bool is_tied = plan.find_tied(trained.parameters[index]->name) != nullptr;
    (is_tied ? tied : untied).push_back(index);
    if (!is_tied) sizes.push_back(static_cast<double>(own(index).numel()));
  }
  whole_ = fragment_of(untied, tied);

  std::vector<std::int64_t> counts;
  if (!sizes.empty())
    counts =
        plan::balance(sizes, static_cast<int>(std::min(settings_.fragments, std::ssize(sizes))));
  counts.resize(settings_.fragments);
  for (auto first = untied.begin(); const std::int64_t count : counts) {
    const bool is_last = std::ssize(fragments_) + 1 == settings_.fragments;
    fragments_.push_back(
        fragment_of({first, first + count}, is_last ? tied : std::vector<std::size_t>()));
    first += count;
  }
}

AveragedWeights::Fragment AveragedWeights::fragment_of(std::vector<std::size_t> rounded,
                                                       const std::vector<std::size_t>& tied) const {
  const std::size_t first_tied = rounded.size();
  Fragment fragment{std::move(rounded)};
  std::ranges::copy(tied, std::back_inserter(fragment.parameters));
  // No block has elements of two parameters, whose changes may be of very different sizes.
  for (const std::size_t index : fragment.parameters) {
    const std::int64_t begin = fragment.layout.size;
    fragment.layout.places.push_back({begin, begin + own(index).numel()});
    fragment.layout.size += plan::divide_up(own(index).numel(), block_elements) * block_elements;
    if (fragment.layout.places.size() == first_tied) fragment.rounded = fragment.layout.size;
  }
  return fragment;
}

at::Tensor AveragedWeights::place_in(const at::Tensor& array, const Fragment& fragment,
                                     std::size_t n) const {
  return part_of(array, fragment.layout.places[n]).view(own(fragment.parameters[n]).sizes());
}

void AveragedWeights::leave() {
  groups_ = nullptr;
  sums_.clear();
  vote_ = {};
}

void AveragedWeights::reset() {
  for (std::size_t index = 0; index < trained_.size(); ++index)
    weight_parts_[index].copy_(own(index));
  if (momentum_.defined()) momentum_.zero_();
}

at::Tensor AveragedWeights::start_sum(const Fragment& fragment, const at::Tensor& residual) {
  at::Tensor sum = flat_zeros(fragment.layout.size, trained_.options);
  for (std::size_t n = 0; const std::size_t index : fragment.parameters)
    place_in(sum, fragment, n++).copy_(own(index)).sub_(weight_parts_[index]);
  if (!groups_->has_replicas()) return sum;
  const plan::Span rounded{0, fragment.rounded};
  sums_.emplace_back(job::Wire::float32, groups_->ring(0), sum.slice(0, rounded.end));
  sums_.emplace_back(settings_.wire, groups_->ring(0), part_of(sum, rounded),
                     residual.defined() ? part_of(residual, rounded) : residual);
  return sum;
}

void AveragedWeights::send(std::int64_t fragment) {
  fragment_ = &fragments_[fragment];
  replicas_ = groups_->plan().mesh.replicas;
  if (settings_.overlap > 0 || settings_.wire != job::Wire::float32) {
    unsent_ = flat_zeros(fragment_->layout.size, trained_.options);
    for (std::size_t n = 0; const std::size_t index : fragment_->parameters)
      place_in(unsent_, *fragment_, n++).sub_(own(index));
  }
  sum_ = start_sum(*fragment_, unsent_);
}

// GPUs must launch the operations of all their groups in one order, and so never act on a poll.
bool AveragedWeights::has_sum() {
  return !device::takes_gpu_paths(groups_->device().kind()) &&
         std::ranges::all_of(sums_, &WireSum::poll);
}

void AveragedWeights::await_sum() {
  for (WireSum& sum : sums_) sum.finish();
  sums_.clear();
}

void AveragedWeights::await_vote() {
  std::exchange(vote_, {}).order_before_compute();
  groups_->synchronize();
}

void AveragedWeights::merge() {
  sum_.div_(replicas_);
  for (std::size_t n = 0; n < fragment_->parameters.size(); ++n) {
    const std::size_t index = fragment_->parameters[n];
    const at::Tensor change = place_in(sum_, *fragment_, n);
    if (momentum_.defined()) {
      const at::Tensor& momentum = momentum_parts_[index].mul_(settings_.momentum).add_(change);
      settings_.nesterov ? change.add_(momentum, settings_.momentum) : change.copy_(momentum);
    }
    const at::Tensor& weights = weight_parts_[index].add_(change, settings_.lr);
    own(index).copy_(unsent_.defined()
                         ? place_in(unsent_, *fragment_, n).add_(own(index)).add_(weights)
                         : weights);
  }
  sum_.reset();
  unsent_.reset();
}

Step AveragedWeights::latest_of(Step own) { return largest_in(*groups_, groups_->job(), own); }

std::vector<at::Tensor> AveragedWeights::mean() {
  await();
  const at::Tensor sum = start_sum(whole_, {});
  await_sum();
  if (groups_->has_replicas()) groups_->confirm(groups_->ring(0));
  sum.div_(groups_->plan().mesh.replicas);
  std::vector<at::Tensor> means(trained_.size());
  for (std::size_t n = 0; const std::size_t index : whole_.parameters)
    means[index] = place_in(sum, whole_, n++).add_(weight_parts_[index]).to(own(index).dtype());
  return means;
}

}  // namespace troupe::training

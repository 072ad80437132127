#include "runtime/training/sync/tree_reducer.hpp"

#include <algorithm>

#include <ATen/ops/full_like.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

/// The room that a use takes after the trained parameters' own: none for a first use.
std::int64_t extra_elements(const models::Use& use) {
  if (use.parameter == use.original || !use.parameter->value.requires_grad()) return 0;
  return plan::lay_out({use.parameter->value.numel()}, sizeof(float)).size;
}

std::int64_t elements_of(const Weights& weights, const Network& network) {
  std::int64_t elements = weights.layout().size;
  for (const PlacedUse& placed : network.uses()) elements += extra_elements(placed.use);
  return elements;
}

void all_reduce(comm::Group& group, const at::Tensor& values) {
  group.all_reduce(comm::buffer_of(values), comm::Reduction::sum).order_before_compute();
}

}  // namespace

TreeReducer::TreeReducer(const Weights& weights, const Network& network, device::Device& device)
    : Reducer(weights, device, elements_of(weights, network)), weights_(weights) {
  std::int64_t next_extra = weights.layout().size;
  for (const auto& [use, chunk, number] : network.uses()) {
    const auto index = weights.index_of(use.original->name);
    if (!index) continue;
    const bool is_first = use.parameter == use.original;
    chunks_[chunk].terms.push_back(
        {use.parameter, *index, is_first ? weights.layout().places[*index].begin : next_extra});
    next_extra += extra_elements(use);
    watch(*use.parameter, [] {});
  }
  add_level(gradients());
}

void TreeReducer::add_level(const at::Tensor& array) {
  levels_.push_back(array);
  for (auto& entry : chunks_) {
    for (Term& term : entry.second.terms) {
      term.places.push_back(alias(array, term.offset * array.element_size(),
                                  term.parameter->value.sizes(), at::kFloat));
      if (levels_.size() == 1) term.parameter->gradient = term.places.front();
    }
  }
}

void TreeReducer::join(const Groups& groups, const WorkerPlan& plan) {
  if (groups.has_replicas()) across_replicas_.emplace(groups);
  std::map<std::size_t, std::vector<at::Tensor>> sums_of;
  for (const auto& entry : chunks_) {
    for (const Term& term : entry.second.terms) sums_of[term.index].push_back(term.places.front());
  }
  for (const GroupPlan& group : groups.connection().groups) {
    if (group.use != GroupUse::tie) continue;
    for (const TiedParameter& parameter : plan.ties[group.number].parameters) {
      const auto index = weights_.index_of(parameter.name);
      if (!index) continue;
      Tied& tied = tied_.emplace_back(
          Tied{*index, std::move(sums_of.extract(*index).mapped()), &groups.group_for(group)});
      for (const int stage : parameter.users)
        tied.is_own.push_back(stage == plan.coordinate().stage);
    }
  }
  for (const auto& [index, sums] : sums_of) {
    if (sums.size() > 1) tied_.push_back({index, sums});
  }
}

void TreeReducer::leave() {
  across_replicas_.reset();
  tied_.clear();
}

void TreeReducer::begin_step(std::int64_t micro_batches) {
  micro_batches_ = micro_batches;
  for (auto& entry : chunks_) entry.second.stack = plan::SumStack(micro_batches);
  for (std::size_t index = 0; index < weights_.trained().size(); ++index) set_flag(index, false);
}

void TreeReducer::before(const Backward& pass) {
  const auto sums = chunks_.find(pass.chunk);
  if (sums == chunks_.end()) return;
  const std::size_t level = sums->second.stack.nodes().size();
  if (level == levels_.size()) add_level(flat_zeros(gradients().numel(), gradients().options()));
  for (const Term& term : sums->second.terms) {
    term.parameter->gradient = term.places[level];
    term.parameter->has_gradient = false;
  }
}

void TreeReducer::after(const Backward& pass) {
  const auto sums = chunks_.find(pass.chunk);
  if (sums == chunks_.end()) return;
  const std::vector<Term>& terms = sums->second.terms;
  for (const Term& term : terms) {
    if (term.parameter->has_gradient) {
      set_flag(term.index, true);
    } else {
      term.parameter->gradient.fill_(absent);
    }
  }
  sums->second.stack.push({pass.micro_batch, pass.micro_batch + 1}, [&](std::size_t level) {
    for (const Term& term : terms) term.places[level].add_(term.places[level + 1]);
  });
}

void TreeReducer::finish() {
  if (chunks_.empty()) return;
  if (chunks_.begin()->second.stack.nodes().empty()) gradients().fill_(absent);
  upload_flags();
  if (across_replicas_) across_replicas_->run(levels_, micro_batches_);
  for (const Tied& tied : tied_) add_up(tied);
  download_flags();
}

void TreeReducer::add_up(const Tied& tied) const {
  const at::Tensor& total = tied.own_sums.front();
  if (!tied.holders) {
    for (std::size_t use = 1; use < tied.own_sums.size(); ++use) total.add_(tied.own_sums[use]);
    return;
  }
  all_reduce(*tied.holders, flag(tied.index));
  if (tied.is_own.size() == 2) return all_reduce(*tied.holders, total);

  const at::Tensor sum = at::full_like(total, absent);
  auto own = tied.own_sums.begin();
  for (const bool is_own : tied.is_own) {
    const at::Tensor term = is_own ? *own++ : at::full_like(total, absent);
    all_reduce(*tied.holders, term);
    sum.add_(term);
  }
  total.copy_(sum);
}

}  // namespace troupe::training

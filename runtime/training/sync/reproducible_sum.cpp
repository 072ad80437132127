#include "runtime/training/sync/reproducible_sum.hpp"

#include <array>
#include <memory>
#include <numeric>
#include <utility>

#include <ATen/ops/full_like.h>
#include <ATen/ops/linalg_vector_norm.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/plan/balance.hpp"
#include "runtime/training/state/flat.hpp"
#include "runtime/training/sync/ordered_norm.hpp"

namespace troupe::training {
namespace {

/// The room that a use takes after the trained parameters' own: none for a first use.
std::int64_t extra_elements(const models::Use& use) {
  if (use.parameter == use.original || !use.parameter->value.requires_grad()) return 0;
  return plan::lay_out({use.parameter->value.numel()}, sizeof(float)).size;
}

std::int64_t elements_of(const Trained& trained) {
  std::int64_t elements = trained.layout.size;
  for (const PlacedUse& placed : trained.uses) elements += extra_elements(placed.use);
  return elements;
}

}  // namespace

ReproducibleSum::ReproducibleSum(const job::Job& /*job*/, const Trained& trained,
                                 device::Device& device)
    : Sync(trained, device, elements_of(trained)) {
  std::int64_t next_extra = trained.layout.size;
  for (const auto& [use, chunk, number] : trained.uses) {
    const auto index = trained.index_of(use.original->name);
    if (!index) continue;
    const bool is_first = use.parameter == use.original;
    chunks_[chunk].terms.push_back(
        {use.parameter, *index, is_first ? trained.layout.places[*index].begin : next_extra});
    next_extra += extra_elements(use);
    watch(*use.parameter, [](const Backward& /*pass*/) {});
  }
  add_level(gradients());
}

void ReproducibleSum::add_level(const at::Tensor& array) {
  levels_.push_back(array);
  for (auto& entry : chunks_) {
    for (Term& term : entry.second.terms) {
      term.places.push_back(alias(array, term.offset * array.element_size(),
                                  term.parameter->value.sizes(), array.scalar_type()));
      if (levels_.size() == 1) term.parameter->gradient = term.places.front();
    }
  }
}

Voter::Layout ReproducibleSum::join(const Groups& groups) {
  const WorkerPlan& plan = groups.plan();
  if (groups.has_replicas()) across_replicas_.emplace(groups);
  std::map<std::size_t, std::vector<at::Tensor>> sums_of;
  for (const auto& entry : chunks_) {
    for (const Term& term : entry.second.terms) sums_of[term.index].push_back(term.places.front());
  }
  tied_.emplace(groups, trained_, std::move(sums_of), TiedSums::Order::of_uses);
  choose_measured(plan);
  return {.squares = plan.uses * plan.mesh.shards};
}

void ReproducibleSum::choose_measured(const WorkerPlan& plan) {
  const Coordinate at = plan.coordinate();
  std::vector<std::pair<at::Tensor, std::int64_t>> of_stage;
  std::vector<std::int64_t> sizes;
  for (const auto& [use, chunk, number] : trained_.uses) {
    const auto index = trained_.index_of(use.original->name);
    if (!index || use.parameter != use.original || !counts_in_norm(*use.original, plan)) continue;
    const plan::Span place = trained_.layout.places[*index];
    of_stage.emplace_back(part_of(gradients(), place), number * plan.mesh.shards + at.shard);
    sizes.push_back(place.size());
  }
  const std::vector<int> owners = plan::deal_by_size(sizes, plan.mesh.replicas);
  for (std::size_t index = 0; index < owners.size(); ++index) {
    if (owners[index] == at.replica) measured_.push_back(of_stage[index]);
  }
}

void ReproducibleSum::measure(const at::Tensor& squares, bool /*is_exact*/) const {
  for (const auto& [gradient, term] : measured_) measure_in_order(gradient, squares, term);
}

void ReproducibleSum::leave() {
  across_replicas_.reset();
  measured_.clear();
  tied_.reset();
}

void ReproducibleSum::begin_step(std::int64_t micro_batches) {
  micro_batches_ = micro_batches;
  for (auto& entry : chunks_) entry.second.stack = plan::SumStack(micro_batches);
  for (std::size_t index = 0; index < trained_.size(); ++index) set_flag(index, false);
}

void ReproducibleSum::before(const Backward& pass) {
  const auto sums = chunks_.find(pass.chunk);
  if (sums == chunks_.end()) return;
  const std::size_t level = sums->second.stack.nodes().size();
  if (level == levels_.size()) add_level(flat_zeros(gradients().numel(), gradients().options()));
  for (const Term& term : sums->second.terms) {
    term.parameter->gradient = term.places[level];
    term.parameter->has_gradient = false;
  }
}

void ReproducibleSum::after(const Backward& pass) {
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

void ReproducibleSum::agree() {
  if (chunks_.empty()) return;
  if (chunks_.begin()->second.stack.nodes().empty()) gradients().fill_(absent);
  upload_flags();
  if (across_replicas_) across_replicas_->run(levels_, micro_batches_);
  tied_->add_up(flags());
  download_flags();
}

}  // namespace troupe::training

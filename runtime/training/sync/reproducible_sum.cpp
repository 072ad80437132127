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

/// In a fixed number of lanes, so that neither threads nor the width of vectors change the order.
/// The square of a float32 is exact in float64, so nor does a fused multiply-add.
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
double
sum_of_squares(const float* values, std::size_t count) {
  std::array<double, 32> lanes{};
  std::size_t next = 0;
  for (; next + lanes.size() <= count; next += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
      const double value = values[next + lane];
      lanes[lane] += value * value;
    }
  }
  for (; next < count; ++next) lanes[0] += static_cast<double>(values[next]) * values[next];
  return std::accumulate(lanes.begin(), lanes.end(), 0.0);
}

void all_reduce(comm::Group& group, const at::Tensor& values) {
  group.all_reduce(comm::buffer_of(values), comm::Reduction::sum).order_before_compute();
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
  for (const GroupPlan& group : groups.connection().groups) {
    if (group.use != GroupUse::tie) continue;
    for (const TiedParameter& parameter : plan.ties[group.number].parameters) {
      const auto index = trained_.index_of(parameter.name);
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
  for (const auto& [gradient, term] : measured_) {
    if (gradient.is_cpu() && gradient.scalar_type() == at::kFloat) {
      squares.data_ptr<double>()[term] =
          sum_of_squares(gradient.const_data_ptr<float>(), gradient.numel());
    } else {
      squares[term].copy_(at::linalg_vector_norm(gradient, 2, {}, false, at::kDouble).square());
    }
  }
}

void ReproducibleSum::leave() {
  across_replicas_.reset();
  measured_.clear();
  tied_.clear();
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
  for (const Tied& tied : tied_) add_up(tied);
  download_flags();
}

void ReproducibleSum::add_up(const Tied& tied) const {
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

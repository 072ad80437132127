#include "runtime/training/sync/tied_sums.hpp"

#include <ATen/ops/full_like.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/sync/tree_sum.hpp"

namespace troupe::training {
namespace {

void all_reduce(comm::Group& group, const at::Tensor& values) {
  group.all_reduce(comm::buffer_of(values), comm::Reduction::sum).order_before_compute();
}

}  // namespace

TiedSums::TiedSums(const Groups& groups, const Trained& trained,
                   std::map<std::size_t, std::vector<at::Tensor>> sums_of, Order order) {
  const WorkerPlan& plan = groups.plan();
  for (const GroupPlan& group : groups.connection().groups) {
    if (group.use != GroupUse::tie) continue;
    for (const TiedParameter& parameter : plan.ties[group.number].parameters) {
      const auto index = trained.index_of(parameter.name);
      if (!index) continue;
      Tied& tied = tied_.emplace_back(
          Tied{*index, std::move(sums_of.extract(*index).mapped()), &groups.group_for(group)});
      if (order == Order::any) continue;
      for (const int stage : parameter.users)
        tied.is_own.push_back(stage == plan.coordinate().stage);
    }
  }
  for (const auto& [index, sums] : sums_of) {
    if (sums.size() > 1) tied_.push_back({index, sums});
  }
}

void TiedSums::add_up(const at::Tensor& flags) const {
  for (const Tied& tied : tied_) {
    if (tied.holders) {
      all_reduce(*tied.holders, flags[static_cast<std::int64_t>(tied.index)]);
      add_across_stages(tied);
    } else {
      for (std::size_t use = 1; use < tied.own_sums.size(); ++use)
        tied.own_sums.front().add_(tied.own_sums[use]);
    }
  }
}

void TiedSums::add_across_stages(const Tied& tied) {
  const at::Tensor& total = tied.own_sums.front();
  if (tied.is_own.size() <= 2) return all_reduce(*tied.holders, total);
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

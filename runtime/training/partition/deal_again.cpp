#include <algorithm>

#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/plan/parity_groups.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/partition/held_part.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

/// Copies the elements that two spans of one array have in common.
void copy_overlap(const at::Tensor& from, plan::Span from_span, const at::Tensor& to,
                  plan::Span to_span) {
  part_of(to, plan::overlap(from_span, to_span))
      .copy_(part_of(from, plan::overlap(to_span, from_span)));
}

/// One array at a time, each holder lays its range into zeros, and the sum is cut anew.
void move_ranges(const PartLayout& layout, const HeldPart* giver, const HeldPart& next, bool takes,
                 const Groups& groups) {
  for (std::size_t index = 0; index < layout.buckets.size(); ++index) {
    const Bucket& bucket = layout.buckets[index];
    const std::int64_t size = bucket.cut_into(next.name.partition.ranges).padded_size();
    for (std::size_t array = 0; array < bucket.arrays; ++array) {
      const at::Tensor& range = (*next.ranges)[index][array];
      const at::Tensor whole = at::zeros({size}, range.options());
      if (giver)
        copy_overlap((*giver->ranges)[index][array],
                     bucket.cut_into(giver->name.partition.ranges).at(giver->range()), whole,
                     {0, size});
      sum_into_range(groups, whole.view(at::kInt),
                     (takes ? range : at::empty_like(range)).view(at::kInt))
          .order_before_compute();
    }
  }
}

std::int64_t largest_of(std::int64_t own, comm::Group* group, const Groups& groups) {
  return group ? largest_in(groups, *group, own) : own;
}

/// `group` has the survivors of the lost part's parity group, and the ranks that need its values.
void rebuild(const PartLayout& layout, const HeldPart* earlier, const HeldPart& next,
             const Part& lost, bool takes, comm::Group* group, const Groups& groups) {
  const std::vector<int> members =
      plan::parity_group_of(lost.rank, lost.mesh, lost.partition.parity_groups);
  const auto member_of = [&](int rank) {
    return static_cast<int>(std::ranges::find(members, rank) - members.begin());
  };
  const bool helps = earlier && member_of(earlier->name.rank) < std::ssize(members);
  const auto take = [&](const std::vector<Parity::Cell>& cells) {
    for (const auto& [run, elements, arrays] : cells) {
      if (run == layout.buckets.size()) {
        part_of(next.small_state, elements).copy_(arrays.front());
        continue;
      }
      const Bucket& bucket = layout.buckets[run];
      const std::int64_t first =
          bucket.cut_into(lost.partition.ranges).at(HeldPart{lost}.range()).begin;
      const plan::Span own = bucket.cut_into(next.name.partition.ranges).at(next.range());
      for (std::size_t array = 0; array < arrays.size(); ++array)
        copy_overlap(arrays[array], {first + elements.begin, first + elements.end},
                     (*next.ranges)[run][array], own);
    }
  };
  for (const bool is_trained : {false, true}) {
    const Parity parity = layout.parity_of(lost, is_trained);
    const at::Tensor sums = helps ? earlier->parity.at(is_trained) : at::Tensor();
    const std::int64_t stripes = largest_of(helps ? sums.size(0) : 0, group, groups);
    for (std::int64_t stripe = 0; stripe < stripes; ++stripe) {
      const at::Tensor term =
          helps ? parity.survivors_term(stripe, member_of(earlier->name.rank),
                                        std::bind_front(&HeldPart::copy_to, earlier), sums)
                : parity.others_term();
      if (group)
        group->all_reduce(comm::buffer_of(term), comm::Reduction::sum).order_before_compute();
      if (takes) parity.decode(stripe, member_of(lost.rank), take);
    }
  }
}

}  // namespace

void deal_again(const PartLayout& layout, const HeldPart* earlier, const HeldPart& next,
                const Groups& groups, const Redeal& redeal, int source_replica) {
  const Part& from = redeal.from;
  const WorkerPlan& plan = groups.plan();
  const bool takes = !earlier || earlier->ranges != next.ranges;
  const bool are_copies = from.partition.ranges == 1;
  if (are_copies ? groups.has_replicas() : from.partition.ranges != plan.partition.ranges) {
    const bool gives = !are_copies || plan.coordinate().replica == source_replica;
    move_ranges(layout, gives ? earlier : nullptr, next, takes, groups);
  }
  const int places = plan.mesh.stages * plan.mesh.shards;
  for (const int rank : redeal.lost) {
    const Part lost{from.generation, rank, from.mesh, from.partition};
    const bool is_of_own_stage = rank % places == plan.rank % places;
    if (from.mesh.replicas == 1) {
      rebuild(layout, earlier, next, lost, is_of_own_stage, &groups.job(), groups);
    } else if (is_of_own_stage) {
      rebuild(layout, earlier, next, lost, takes, groups.has_replicas() ? &groups.ring(0) : nullptr,
              groups);
    }
  }
}

}  // namespace troupe::training

#include "runtime/training/sync/scattered_gradients.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/state/flat.hpp"
#include "runtime/training/sync/ordered_norm.hpp"

namespace troupe::training {

ScatteredGradients::ScatteredGradients(const job::Job& job, const Trained& trained,
                                       device::Device& device, PartitionedState& state)
    : Sync(trained, device, 0),
      state_(state),
      is_in_order_(job.train.reproducible),
      nothing_(at::empty({0}, trained.options)) {
  std::map<std::size_t, Sum*> of_bucket;
  for (std::size_t index = 0; index < trained.size(); ++index) {
    const auto [bucket, place] = state.place_of(
        parameter_of_.emplace_back(state.index_of(trained.parameters[index]->name).value()));
    if (!of_bucket.contains(bucket)) of_bucket[bucket] = &sums_.emplace_back(Sum{bucket});
    of_bucket[bucket]->terms.push_back({trained.parameters[index], index, place});
  }
  for (const auto& [use, chunk, number] : trained.uses) {
    if (use.parameter == use.original || !use.original->value.requires_grad()) continue;
    const auto [bucket, place] = state.place_of(state.index_of(use.original->name).value());
    sums_.push_back({bucket,
                     {{use.parameter, trained.index_of(use.original->name).value(), place}},
                     /*is_of_twin=*/true});
  }
  for (std::size_t index = 0; index < sums_.size(); ++index) {
    Sum& sum = sums_[index];
    close(sum);
    for (Term& term : sum.terms) {
      term.parameter->make_room = [this, &sum] { open(sum); };
      watch(*term.parameter, [this, &term, index](const Backward& /*pass*/) {
        term.is_done = true;
        if (is_open(index) && is_complete(index)) on_complete_();
      });
    }
  }
}

Voter::Layout ScatteredGradients::join(const Groups& groups) {
  groups_ = &groups;
  const WorkerPlan& plan = groups.plan();
  std::map<const models::Parameter*, std::int64_t> numbers;
  for (const PlacedUse& placed : trained_.uses)
    numbers.emplace(placed.use.parameter, placed.number);
  for (Sum& sum : sums_) {
    for (Term& term : sum.terms) {
      term.square.reset();
      if (!sum.is_of_twin && counts_in_norm(*term.parameter, plan))
        term.square = is_in_order_
                          ? numbers.at(term.parameter) * plan.mesh.shards + plan.coordinate().shard
                          : 0;
    }
  }
  return {.squares = is_in_order_ ? plan.uses * plan.mesh.shards : 1};
}

void ScatteredGradients::leave() {
  groups_ = nullptr;
  tied_.reset();
  reductions_.clear();
  for (Sum& sum : sums_) {
    close(sum);
    sum.total.reset();
    sum.in_order = RangeSum();
  }
}

void ScatteredGradients::begin_step(std::int64_t micro_batches) {
  for (std::size_t index = 0; index < trained_.size(); ++index) set_flag(index, false);
  for (Sum& sum : sums_) {
    sum.has_total = false;
    sum.in_order = RangeSum(micro_batches);
  }
  if (tied_) return;
  std::map<std::size_t, std::vector<at::Tensor>> sums_of;
  for (Sum& sum : sums_) {
    sum.total = state_.gradients_of(sum.bucket);
    if (sum.is_of_twin) sum.total = at::empty_like(sum.total);
    for (const Term& term : sum.terms) sums_of[term.index].push_back(sum.total);
  }
  tied_.emplace(*groups_, trained_, std::move(sums_of),
                is_in_order_ ? TiedSums::Order::of_uses : TiedSums::Order::any);
}

plan::Ranges ScatteredGradients::ranges_of(const Sum& sum) const {
  return state_.buckets()[sum.bucket].cut_into(groups_->plan().partition.ranges);
}

void ScatteredGradients::open(Sum& sum) {
  if (sum.is_sent) is_spoilt_ = sum.is_late = true;
  if (sum.open.defined()) return;
  sum.open = state_.pool().take(ranges_of(sum).padded_size(), trained_.options);
  for (const Term& term : sum.terms) {
    term.parameter->gradient = alias(sum.open, term.place.begin * sum.open.element_size(),
                                     term.parameter->value.sizes(), sum.open.scalar_type());
  }
}

void ScatteredGradients::close(Sum& sum) {
  sum.open.reset();
  for (const Term& term : sum.terms) {
    term.parameter->gradient = nothing_;
    term.parameter->has_gradient = false;
  }
}

void ScatteredGradients::begin_round(std::int64_t micro_batch, std::function<void()> on_complete) {
  first_micro_batch_ = micro_batch - groups_->plan().coordinate().replica;
  on_complete_ = std::move(on_complete);
  is_spoilt_ = false;
  for (Sum& sum : sums_) {
    sum.is_sent = false;
    for (Term& term : sum.terms) term.is_done = false;
  }
}

bool ScatteredGradients::is_complete(std::size_t sum) const {
  return !sums_[sum].is_late && std::ranges::all_of(sums_[sum].terms, &Term::is_done);
}

void ScatteredGradients::start_reduction(std::size_t index) {
  Sum& sum = sums_[index];
  open(sum);
  for (const Term& term : sum.terms) {
    if (term.parameter->has_gradient) {
      set_flag(term.index, true);
    } else {
      term.parameter->gradient.fill_(absent);
    }
  }
  Reduction& reduction = reductions_.emplace_back(Reduction{&sum, sum.open});
  close(sum);
  sum.is_sent = true;
  auto& [own, sent, received, work] = reduction;
  if (!is_in_order_) {
    received = std::exchange(sum.has_total, true)
                   ? state_.pool().take(sum.total.numel(), trained_.options)
                   : sum.total;
    work = sum_into_range(*groups_, sent, received);
  } else if (!groups_->has_replicas()) {
    received = sent.unsqueeze(0);
  } else {
    comm::Group& ring = groups_->ring(0);
    received = state_.pool()
                   .take(ring.size() * sum.total.numel(), trained_.options)
                   .view({ring.size(), -1});
    work = ranges_of(sum).count > 1
               ? ring.all_to_all(comm::buffer_of(sent), comm::buffer_of(received))
               : ring.all_gather(comm::buffer_of(sent), comm::buffer_of(received));
  }
}

void ScatteredGradients::finish_reductions() {
  for (auto& [sum, sent, received, work] : reductions_) {
    work.order_before_compute();
    if (is_in_order_) {
      sum->in_order.add(first_micro_batch_, received);
    } else if (!received.is_same(sum->total)) {
      sum->total.add_(received);
    }
  }
  reductions_.clear();
}

void ScatteredGradients::end_round() {
  finish_reductions();
  if (is_spoilt_)
    throw PeerError(
        "a nested backward pass added to a gradient whose sum had begun, so the step is taken "
        "again");
}

void ScatteredGradients::agree() {
  if (sums_.empty()) return;
  for (Sum& sum : sums_) {
    if (!sum.has_total) sum.in_order.finish(sum.total);
  }
  upload_flags();
  sum_over_replicas(*groups_, flags());
  tied_.value().add_up(flags());
  download_flags();
}

void ScatteredGradients::measure(const at::Tensor& squares, bool is_exact) const {
  constexpr std::int64_t longest_run = 1 << 22;  // float32 sums lose digits beyond some length
  if (is_in_order_) return measure_whole(squares);
  if (groups_->plan().coordinate().replica != state_.own_range()) return;  // it is a copy
  for (const Sum& sum : sums_) {
    for (const Term& term : sum.terms) {
      const plan::Span own = plan::overlap(term.place, ranges_of(sum).at(state_.own_range()));
      if (!term.square || own.size() == 0) continue;
      for (const at::Tensor& run : part_of(sum.total, own).split(longest_run))
        is_exact ? squares.add_(squared_norm_of(run)) : squares.add_(run.dot(run));
    }
  }
}

// The replicas take turns to gather a bucket, and then measure theirs at the same time.
void ScatteredGradients::measure_whole(const at::Tensor& squares) const {
  const WorkerPlan& plan = groups_->plan();
  const std::size_t replicas = plan.mesh.replicas;
  for (std::size_t first = 0; first < sums_.size(); first += replicas) {
    const Sum* own = nullptr;
    at::Tensor whole;
    for (int root = 0; root < plan.mesh.replicas && first + root < sums_.size(); ++root) {
      const Sum& sum = sums_[first + root];
      const bool is_root = root == plan.coordinate().replica;
      if (sum.is_of_twin) continue;
      if (is_root) {
        own = &sum;
        whole = plan.partition.ranges > 1
                    ? state_.pool().take(ranges_of(sum).padded_size(), trained_.options)
                    : sum.total;
      }
      if (plan.partition.ranges > 1)
        groups_->ring(0)
            .gather(comm::buffer_of(sum.total), is_root ? comm::buffer_of(whole) : comm::Buffer(),
                    root)
            .order_before_compute();
    }
    if (!own) continue;
    for (const Term& term : own->terms) {
      if (term.square) measure_in_order(part_of(whole, term.place), squares, *term.square);
    }
  }
}

std::vector<bool> ScatteredGradients::used_parameters() {
  std::vector<bool> by_parameter(state_.parameters().size());
  const std::vector<bool>& by_trained = used();
  for (std::size_t index = 0; index < by_trained.size(); ++index)
    by_parameter[parameter_of_[index]] = by_trained[index];
  return by_parameter;
}

}  // namespace troupe::training

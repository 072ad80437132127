#include "runtime/training/sync/vote.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <ATen/ops/zeros.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

/// The elements of `share` that this worker answers for.
std::vector<plan::Span> runs_to_measure(const Weights& weights, plan::Span share,
                                        const WorkerPlan& plan) {
  constexpr std::int64_t longest_run = 1 << 22;  // float32 sums lose digits beyond some length
  std::vector<plan::Span> runs;
  bool extends_run = false;
  for (std::size_t index = 0; index < weights.trained().size(); ++index) {
    const plan::Span place = weights.layout().places[index];
    const plan::Span own{std::max(place.begin, share.begin), std::min(place.end, share.end)};
    const bool counts = own.size() > 0 && counts_in_norm(*weights.trained()[index], plan);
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

Ballot::Ballot(const Replica& own, const WorkerPlan& plan)
    : device_(own.device), counts_loss_(plan.coordinate().shard == 0) {
  // Replicas that sum their gradients hold one set between them, and share the work on its norm.
  const Coordinate at = plan.coordinate();
  const at::Tensor& gradients = own.reducer->gradients();
  const bool one_set = own.job.train.average == job::Average::gradients;
  own_set_ = one_set ? 0 : at.replica;
  if (own.job.train.reproducible) {
    exact_norm_.emplace(own.weights, own.network, gradients, plan);
  } else {
    const std::int64_t size = own.weights.layout().size;
    const plan::Span share =
        one_set ? plan::share_of(size, plan.mesh.replicas, at.replica) : plan::Span{0, size};
    for (const plan::Span run : runs_to_measure(own.weights, share, plan)) {
      measured_.push_back(part_of(gradients, run));
    }
  }

  first_slot_ = 1 + (one_set ? 1 : plan.mesh.replicas) * entries_per_set;
  const std::int64_t slots = exact_norm_ ? ExactNorm::slots_of(plan) : 0;
  entries_ = at::zeros({first_slot_ + slots}, gradients.options().dtype(at::kDouble));
  slots_ = entries_.narrow(0, first_slot_, slots);
  staged_ = data::staging_tensor(device_, entries_.sizes(), at::kDouble);
  loss_ = entries_[0];
  count_ = entries_[1 + own_set_ * entries_per_set + count];
  squared_norm_ = entries_[1 + own_set_ * entries_per_set + squared_norm];
}

void Ballot::add(const models::Tally& loss) {
  if (!counts_loss_) return;
  loss_.add_(loss.sum.detach());
  count_.add_(loss.count);
}

void Ballot::measure_gradients() {
  if (exact_norm_) exact_norm_->measure(slots_);
  for (const at::Tensor& run : measured_) squared_norm_.add_(run.dot(run));
}

void Ballot::sum_over_job(const Groups& groups, IdleClock& idle) {
  comm::Group& job = groups.job();
  if (job.size() > 1) {
    idle.during([&] {
      job.all_reduce(comm::buffer_of(entries_), comm::Reduction::sum).order_before_compute();
    });
  }
  device_.download(staged_.data_ptr(), entries_.data_ptr(), entries_.nbytes());
  groups.confirm(job);
}

// All ranks have the same sums, so all or none of them come here.
void Ballot::measure_again(const Groups& groups, IdleClock& idle) {
  double squares = 0;
  for (const at::Tensor& run : measured_) squares += squared_norm_of(run);
  if (groups.job().rank() > 0) entries_.zero_();
  entries_.slice(0, 1 + squared_norm, first_slot_, entries_per_set).zero_();
  squared_norm_.fill_(squares);
  sum_over_job(groups, idle);
}

Vote Ballot::cast(const Groups& groups, IdleClock& idle) {
  sum_over_job(groups, idle);
  const double* entries = staged_.const_data_ptr<double>();
  const auto is_infinite = [](double entry) { return std::isinf(entry); };
  if (std::any_of(entries + 1, entries + first_slot_, is_infinite)) measure_again(groups, idle);

  const double* own = entries + 1 + own_set_ * entries_per_set;
  const double squares =
      std::accumulate(entries + first_slot_, entries + staged_.numel(), own[squared_norm]);
  Vote vote{.loss = entries[0],
            .finite = std::all_of(entries, entries + staged_.numel(),
                                  [](double entry) { return std::isfinite(entry); }),
            .gradient_norm = std::sqrt(squares),
            .gradient_count = std::llround(own[count])};
  for (std::int64_t set = 1; set < first_slot_; set += entries_per_set) {
    vote.count += std::llround(entries[set + count]);
  }
  return vote;
}

}  // namespace troupe::training

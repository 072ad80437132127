#include "runtime/training/sync/vote.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include <ATen/ops/zeros.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/data/staging.hpp"

namespace troupe::training {

Voter::Voter(device::Device& device, Layout layout)
    : layout_(layout),
      entries_(at::zeros({first_further_ + layout.further},
                         at::dtype(at::kDouble).device(data::torch_device(device)))),
      staged_(data::staging_tensor(device, entries_.sizes(), at::kDouble)),
      loss_(entries_[0]),
      count_(entries_[1 + layout.own_set]),
      squares_(
          entries_.narrow(0, first_square_ + layout.own_set * layout.squares, layout.squares)) {}

void Voter::sum_over_job(const Groups& groups, IdleClock& idle) {
  comm::Group& job = groups.job();
  if (job.size() > 1) {
    idle.during([&] {
      job.all_reduce(comm::buffer_of(entries_), comm::Reduction::sum).order_before_compute();
    });
  }
  groups.device().download(staged_.data_ptr(), entries_.data_ptr(), entries_.nbytes());
  groups.confirm(job);
}

Vote Voter::cast(const Groups& groups, IdleClock& idle, std::span<double> further,
                 const std::function<void()>& measure_exactly) {
  ensure(std::ssize(further) == layout_.further, "a vote has the numbers that it was made for");
  double* entries = staged_.data_ptr<double>();
  if (!further.empty()) {
    std::ranges::copy(further, entries + first_further_);
    groups.device().upload(entries_.data_ptr<double>() + first_further_, entries + first_further_,
                           further.size_bytes());
  }
  sum_over_job(groups, idle);
  // All ranks have the same sums, so all or none of them vote again.
  const auto is_infinite = [](double entry) { return std::isinf(entry); };
  if (measure_exactly &&
      std::any_of(entries + first_square_, entries + first_further_, is_infinite)) {
    (groups.job().rank() > 0 ? entries_ : entries_.slice(0, first_square_, first_further_)).zero_();
    measure_exactly();
    sum_over_job(groups, idle);
  }
  std::copy_n(entries + first_further_, further.size(), further.begin());

  const double* own = entries + first_square_ + layout_.own_set * layout_.squares;
  return {.loss = entries[0],
          .count = std::llround(std::accumulate(entries + 1, entries + first_square_, 0.0)),
          .finite = std::all_of(entries, entries + first_further_,
                                [](double entry) { return std::isfinite(entry); }),
          .gradient_norm = std::sqrt(std::accumulate(own, own + layout_.squares, 0.0)),
          .gradient_count = std::llround(entries[1 + layout_.own_set])};
}

}  // namespace troupe::training

#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <span>

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/training/groups.hpp"
#include "runtime/training/idle_clock.hpp"

namespace troupe::training {

/// A rank's part in the vote: a few float64s that stay on the device until their sum
/// is read, which is the one time in a step that the host waits for the device. A count is exact in
/// them up to 2^53, and a NaN or an infinity on any rank survives the sum as its own flag.
class Voter {
 public:
  /// The same on all ranks.
  struct Layout {
    std::int64_t squares = 1;  ///< the terms of the squared norm, which are added in order
    std::int64_t further = 0;  ///< numbers that are summed along
  };

  Voter(device::Device& device, Layout layout)
      : layout_(layout),
        entries_(at::zeros({first_further_ + layout.further},
                           at::dtype(at::kDouble).device(data::torch_device(device)))),
        staged_(data::staging_tensor(device, entries_.sizes(), at::kDouble)),
        loss_(entries_[0]),
        count_(entries_[1]),
        squares_(entries_.narrow(0, first_square, layout.squares)) {}

  void begin_step() { entries_.zero_(); }
  /// Both are numbers, or tensors on the device.
  void add(const auto& loss, const auto& count) {
    loss_.add_(loss);
    count_.add_(count);
  }
  /// For this rank's terms. They start as zeros.
  const at::Tensor& squares() const { return squares_; }

  /// Replaces `further` by its sum. If the squares overflow, `measure_exactly` is to fill them
  /// anew.
  Vote cast(const Groups& groups, IdleClock& idle, std::span<double> further = {},
            const std::function<void()>& measure_exactly = nullptr) {
    ensure(std::ssize(further) == layout_.further, "a vote has the numbers that it was made for");
    double* entries = staged_.data_ptr<double>();
    if (!further.empty()) {
      std::ranges::copy(further, entries + first_further_);
      groups.device().upload(entries_.data_ptr<double>() + first_further_, entries + first_further_,
                             further.size_bytes());
    }
    sum(groups, idle);
    // All ranks have the same sums, so all or none of them vote again.
    const auto is_infinite = [](double entry) { return std::isinf(entry); };
    if (measure_exactly &&
        std::any_of(entries + first_square, entries + first_further_, is_infinite)) {
      (groups.voters() && groups.voters()->rank() > 0 ? entries_ : squares_).zero_();
      measure_exactly();
      sum(groups, idle);
    }
    std::copy_n(entries + first_further_, further.size(), further.begin());

    return {.loss = entries[0],
            .count = std::llround(entries[1]),
            .finite = std::all_of(entries, entries + first_further_,
                                  [](double entry) { return std::isfinite(entry); }),
            .gradient_norm =
                std::sqrt(std::accumulate(entries + first_square, entries + first_further_, 0.0))};
  }

 private:
  static constexpr std::int64_t first_square = 2;

  void sum(const Groups& groups, IdleClock& idle) {
    comm::Group* voters = groups.voters();
    if (voters && voters->size() > 1) {
      idle.during([&] {
        voters->all_reduce(comm::buffer_of(entries_), comm::Reduction::sum).order_before_compute();
      });
    }
    groups.device().download(staged_.data_ptr(), entries_.data_ptr(), entries_.nbytes());
    voters ? groups.confirm(*voters) : groups.synchronize();
  }

  const Layout layout_;
  const std::int64_t first_further_ = first_square + layout_.squares;
  at::Tensor entries_;  ///< the loss, the count, the squares, and the further numbers
  at::Tensor staged_;
  at::Tensor loss_;
  at::Tensor count_;
  at::Tensor squares_;
};

}  // namespace troupe::training

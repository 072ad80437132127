#pragma once

#include <functional>
#include <span>

#include <ATen/core/Tensor.h>

#include "runtime/training/groups.hpp"
#include "runtime/training/idle_clock.hpp"

namespace troupe::training {

/// A rank's part in the vote: a few float64s that stay on the device until their sum over the job
/// is read, which is the one time in a step that the host waits for the device. A count is exact in
/// them up to 2^53, and a NaN or an infinity on any rank survives the sum as its own flag.
class Voter {
 public:
  /// The same on all ranks, but for `own_set`.
  struct Layout {
    std::int64_t sets = 1;  ///< of gradients that the job holds; each has its own count and norm
    std::int64_t own_set = 0;
    std::int64_t squares = 1;  ///< the terms of a set's squared norm, which are added in order
    std::int64_t further = 0;  ///< numbers that are summed along
  };

  Voter(device::Device& device, Layout layout);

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
            const std::function<void()>& measure_exactly = nullptr);

 private:
  void sum_over_job(const Groups& groups, IdleClock& idle);

  const Layout layout_;
  const std::int64_t first_square_ = 1 + layout_.sets;
  const std::int64_t first_further_ = first_square_ + layout_.sets * layout_.squares;
  at::Tensor entries_;  ///< the loss, each set's count, each set's squares, and the further numbers
  at::Tensor staged_;
  at::Tensor loss_;
  at::Tensor count_;
  at::Tensor squares_;
};

}  // namespace troupe::training

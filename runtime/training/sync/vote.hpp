#pragma once

#include <optional>
#include <vector>

#include "runtime/training/groups.hpp"
#include "runtime/training/idle_clock.hpp"
#include "runtime/training/replica.hpp"
#include "runtime/training/sync/exact_norm.hpp"

namespace troupe::training {

/// What a rank brings to the vote: a few float64s that stay on the device until their sum over the
/// job is read, which is the one time in a step that the host waits for the device. A count is
/// exact in them up to 2^53, and a NaN or an infinity on any rank survives the sum as its own flag.
class Ballot {
 public:
  Ballot(const Replica& own, const WorkerPlan& plan);

  void begin_step() { entries_.zero_(); }
  void add(const models::Tally& loss);
  /// The gradients must be complete.
  void measure_gradients();
  Vote cast(const Groups& groups, IdleClock& idle);

 private:
  /// The entries are the loss, then these two for each set of gradients that the job holds,
  /// then any slots of an `ExactNorm`.
  enum Entry { count, squared_norm, entries_per_set };

  void sum_over_job(const Groups& groups, IdleClock& idle);
  /// For when the squares have overflowed float32.
  void measure_again(const Groups& groups, IdleClock& idle);

  device::Device& device_;
  std::int64_t own_set_;
  std::int64_t first_slot_;
  bool counts_loss_;
  at::Tensor entries_;
  at::Tensor staged_;
  at::Tensor loss_;
  at::Tensor count_;
  at::Tensor squared_norm_;
  std::vector<at::Tensor> measured_;     ///< the runs of gradients whose norm this rank takes
  std::optional<ExactNorm> exact_norm_;  ///< in place of those
  at::Tensor slots_;
};

}  // namespace troupe::training

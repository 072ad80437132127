#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/comm/group.hpp"
#include "runtime/job/sections/train.hpp"

namespace troupe::training {

/// An all-reduce whose terms travel rounded, and are added in float32. All ranks get the same bits.
///
/// Two ranks send each other everything. More do so in two legs, so that what a rank sends does not
/// grow with their number: each sums one share, and then sends that out, rounded again.
class WireSum {
 public:
  /// Begins to replace the flat `values` by their sum. What this rank's rounding leaves out of the
  /// sum is added to `residual`, if that is defined. It must last until the group's operations end.
  WireSum(job::Wire wire, comm::Group& group, at::Tensor values, at::Tensor residual = {});

  // The next three may begin the second leg, which is a collective call.

  /// Tells whether `finish` would return at once.
  bool poll();
  /// Begins the last leg, if it is not under way.
  void relay();
  /// Orders the sum before the next computation.
  void finish();

 private:
  /// `blocks` stand for the values from `first` on.
  at::Tensor round(const at::Tensor& blocks, std::int64_t first) const;
  at::Tensor decode_terms(const at::Tensor& rows) const;
  void gather(const at::Tensor& rows);

  job::Wire wire_;
  comm::Group& group_;
  at::Tensor values_;
  at::Tensor residual_;
  bool has_two_legs_;
  bool is_on_last_leg_;
  at::Tensor sent_;
  at::Tensor received_;
  comm::Work work_;
};

}  // namespace troupe::training

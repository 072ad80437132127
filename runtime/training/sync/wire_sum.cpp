#include "runtime/training/sync/wire_sum.hpp"

#include <algorithm>
#include <utility>

#include <ATen/TensorOperators.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty_like.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/training/sync/rounding.hpp"

namespace troupe::training {

WireSum::WireSum(job::Wire wire, comm::Group& group, at::Tensor values, at::Tensor residual)
    : wire_(values.numel() > 0 ? wire : job::Wire::float32),
      group_(group),
      values_(std::move(values)),
      residual_(std::move(residual)),
      has_two_legs_(wire_ != job::Wire::float32 && group.size() > 2),
      is_on_last_leg_(!has_two_legs_) {
  if (values_.numel() == 0) return;
  if (wire_ == job::Wire::float32) {
    work_ = group.all_reduce(comm::buffer_of(values_), comm::Reduction::sum);
    return;
  }
  const std::int64_t unit = block_elements * (has_two_legs_ ? group.size() : 1);
  const std::int64_t padding = plan::divide_up(values_.numel(), unit) * unit - values_.numel();
  const at::Tensor rows = round(
      at::constant_pad_nd(values_.to(at::kFloat), {0, padding}).view({-1, block_elements}), 0);
  if (!has_two_legs_) {
    gather(rows);
    return;
  }
  sent_ = rows;
  received_ = at::empty_like(rows);
  work_ = group.all_to_all(comm::buffer_of(sent_), comm::buffer_of(received_));
}

bool WireSum::poll() {
  if (!work_.poll()) return false;
  relay();
  return work_.poll();
}

void WireSum::relay() {
  if (std::exchange(is_on_last_leg_, true)) return;
  work_.order_before_compute();
  const at::Tensor share = decode_terms(received_).sum(0);
  gather(round(share.view({-1, block_elements}), share.numel() * group_.rank()));
}

void WireSum::finish() {
  relay();
  work_.order_before_compute();
  if (wire_ == job::Wire::float32) return;
  const at::Tensor terms = decode_terms(received_);
  values_.copy_(
      (has_two_legs_ ? terms.flatten() : terms[0] + terms[1]).slice(0, 0, values_.numel()));
}

at::Tensor WireSum::round(const at::Tensor& blocks, std::int64_t first) const {
  at::Tensor rows = encode(wire_, blocks);
  if (!residual_.defined()) return rows;
  const at::Tensor place = residual_.slice(0, first, first + blocks.numel());
  place.add_((blocks - decode(wire_, rows)).flatten().slice(0, 0, place.numel()));
  return rows;
}

/// With a row of values for each rank.
at::Tensor WireSum::decode_terms(const at::Tensor& rows) const {
  return decode(wire_, rows).view({group_.size(), -1});
}

void WireSum::gather(const at::Tensor& rows) {
  sent_ = rows;
  received_ = rows.new_empty({rows.size(0) * group_.size(), rows.size(1)});
  work_ = group_.all_gather(comm::buffer_of(sent_), comm::buffer_of(received_));
}

}  // namespace troupe::training

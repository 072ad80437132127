#include "runtime/training/sync/rounding.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

namespace troupe::training {
namespace {

constexpr std::int64_t scale_bytes = sizeof(at::BFloat16);
constexpr std::int64_t half_block = block_elements / 2;

/// The largest integer that is used. Each is stored with this added, and so has no sign.
int largest_of(job::Wire wire) { return wire == job::Wire::int8 ? 127 : 7; }

}  // namespace

at::Tensor encode(job::Wire wire, const at::Tensor& blocks) {
  if (wire == job::Wire::bfloat16) return blocks.to(at::kBFloat16).view(at::kByte);
  const int largest = largest_of(wire);
  const at::Tensor scales = (blocks.abs().amax(1, /*keepdim=*/true) / largest).to(at::kBFloat16);
  at::Tensor codes = (blocks / scales.to(at::kFloat))
                         .nan_to_num_(0)
                         .round_()
                         .clamp_(-largest, largest)
                         .add_(largest)
                         .to(at::kByte);
  if (wire == job::Wire::int4)
    codes = codes.slice(1, 0, half_block).add(codes.slice(1, half_block), 16);
  return at::cat({scales.view(at::kByte), codes}, 1);
}

at::Tensor decode(job::Wire wire, const at::Tensor& rows) {
  if (wire == job::Wire::bfloat16) return rows.view(at::kBFloat16).to(at::kFloat);
  const at::Tensor scales = rows.slice(1, 0, scale_bytes).view(at::kBFloat16);
  at::Tensor codes = rows.slice(1, scale_bytes);
  if (wire == job::Wire::int4) codes = at::cat({codes & 15, codes.bitwise_right_shift(4)}, 1);
  return codes.to(at::kFloat).sub_(largest_of(wire)).mul_(scales.to(at::kFloat));
}

}  // namespace troupe::training

#include "runtime/training/partition/parity.hpp"

#include <algorithm>

#include <ATen/ops/zeros.h>

#include "messages/errors.hpp"
#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

Parity::Parity(const std::vector<Run>& runs, int members, std::int64_t block_bytes,
               at::Device device)
    : blocks_(at::zeros({members, block_bytes / 8}, at::dtype(at::kLong).device(device))) {
  const std::int64_t capacity = (members - 1) * block_bytes;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const Run& run = runs[index];
    const auto element_bytes = static_cast<std::int64_t>(at::elementSize(run.type));
    const auto line_bytes =
        static_cast<std::int64_t>(run.arrays) * element_bytes * plan::range_alignment;
    for (std::int64_t begin = 0; begin < run.length;) {
      if (stripes_.empty() || stripes_.back().bytes + line_bytes > capacity)
        stripes_.emplace_back();
      Stripe& stripe = stripes_.back();
      const std::int64_t count = std::min(
          run.length - begin, (capacity - stripe.bytes) / line_bytes * plan::range_alignment);
      ensure(count > 0, "a stripe has room for a line of each array");
      Cell& cell = stripe.cells.emplace_back(Cell{index, {begin, begin + count}});
      for (; cell.arrays.size() < run.arrays; stripe.bytes += count * element_bytes)
        cell.arrays.push_back(alias(blocks_, stripe.bytes, {count}, run.type));
      begin += count;
    }
  }
}

at::Tensor Parity::allocate(std::int64_t stripes) const {
  return flat_zeros(stripes * blocks_.size(1), blocks_.options()).view({stripes, blocks_.size(1)});
}

void Parity::spread(std::int64_t stripe, int member, const Visit& fill) const {
  const std::int64_t last = blocks_.size(0) - 1;
  const bool has_cells = stripe < stripes();
  blocks_.flatten()
      .slice(0, has_cells ? stripes_[stripe].bytes / 8 : 0, last * blocks_.size(1))
      .zero_();
  if (has_cells) fill(stripes_[stripe].cells);
  if (member != last) blocks_[last].copy_(blocks_[member]);
  blocks_[member].zero_();
}

void Parity::encode(comm::Group& group, const Visit& fill, const at::Tensor& sums) const {
  for (std::int64_t stripe = 0; stripe < sums.size(0); ++stripe) {
    spread(stripe, group.rank(), fill);
    group
        .reduce_scatter(comm::buffer_of(blocks_), comm::buffer_of(sums[stripe]),
                        comm::Reduction::sum)
        .order_before_compute();
  }
}

at::Tensor Parity::survivors_term(std::int64_t stripe, int member, const Visit& fill,
                                  const at::Tensor& sums) const {
  spread(stripe, member, fill);
  blocks_.neg_()[member].copy_(sums[stripe]);
  return blocks_;
}

void Parity::decode(std::int64_t stripe, int lost_member, const Visit& take) const {
  if (stripe >= stripes()) return;
  if (lost_member + 1 < blocks_.size(0)) blocks_[lost_member].copy_(blocks_[-1]);
  take(stripes_[stripe].cells);
}

}  // namespace troupe::training

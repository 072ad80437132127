#include "runtime/training/collectives.hpp"

#include <algorithm>

#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/data/staging.hpp"

namespace troupe::training {
namespace {

constexpr std::int64_t piece_bytes = 4 << 20;

std::vector<at::Tensor> pieces_of(const std::vector<at::Tensor>& arrays) {
  std::vector<at::Tensor> pieces;
  for (const at::Tensor& array : arrays) {
    if (array.numel() == 0) continue;
    std::ranges::move(array.split(piece_bytes / array.element_size()), std::back_inserter(pieces));
  }
  return pieces;
}

template <class Operation>
void round_the_rings(const Groups& groups, const std::vector<at::Tensor>& arrays,
                     Operation operation) {
  if (!groups.has_replicas()) return;
  std::vector<comm::Work> works;
  for (const at::Tensor& piece : pieces_of(arrays)) {
    works.push_back(operation(groups.ring(works.size()), comm::buffer_of(piece)));
  }
  order_before_compute(works);
}

}  // namespace

void broadcast_to_replicas(const Groups& groups, const std::vector<at::Tensor>& arrays,
                           int source) {
  round_the_rings(groups, arrays, [&](comm::Group& ring, comm::Buffer piece) {
    return ring.broadcast(piece, source);
  });
}

void overhear_broadcast(const Groups& groups, const std::vector<at::Tensor>& arrays, int source) {
  std::size_t turn = 0;
  for (const at::Tensor& piece : pieces_of(arrays)) {
    const at::Tensor aside = at::empty(piece.sizes(), piece.options());
    groups.ring(turn++).broadcast(comm::buffer_of(aside), source).order_before_compute();
  }
}

void sum_over_replicas(const Groups& groups, const at::Tensor& array) {
  round_the_rings(groups, {array}, [](comm::Group& ring, comm::Buffer piece) {
    return ring.all_reduce(piece, comm::Reduction::sum);
  });
}

comm::Work sum_into_range(const Groups& groups, const at::Tensor& whole, const at::Tensor& range) {
  if (groups.plan().partition.ranges > 1)
    return groups.ring(0).reduce_scatter(comm::buffer_of(whole), comm::buffer_of(range),
                                         comm::Reduction::sum);
  range.copy_(whole);
  return groups.has_replicas()
             ? groups.ring(0).all_reduce(comm::buffer_of(range), comm::Reduction::sum)
             : comm::Work();
}

std::int64_t largest_in(const Groups& groups, comm::Group& group, std::int64_t own) {
  const at::Tensor number =
      at::full({1}, own, at::dtype(at::kLong).device(data::torch_device(groups.device())));
  group.all_reduce(comm::buffer_of(number), comm::Reduction::max).order_before_compute();
  groups.confirm(group);
  return number.item<std::int64_t>();
}

at::Tensor gather_shards(const Groups& groups, const at::Tensor& block) {
  std::vector<std::int64_t> stacked = block.sizes().vec();
  stacked.insert(stacked.begin(), groups.shards()->size());
  at::Tensor blocks = at::empty(stacked, block.options());
  groups.shards()
      ->all_gather(comm::buffer_of(block), comm::buffer_of(blocks))
      .order_before_compute();
  return blocks;
}

}  // namespace troupe::training

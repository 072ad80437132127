#include "runtime/engine/state_copy.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "runtime/comm/tensors/buffer.hpp"

namespace troupe::engine {
namespace {

template <class Operation>
void round_the_rings(const Groups& groups, const std::vector<at::Tensor>& arrays,
                     Operation operation) {
  if (!groups.has_replicas()) return;
  constexpr std::int64_t piece_bytes = 4 << 20;
  std::vector<comm::Work> works;
  for (const at::Tensor& array : arrays) {
    if (array.numel() == 0) continue;
    for (const at::Tensor& piece : array.split(piece_bytes / array.element_size())) {
      works.push_back(operation(groups.ring(works.size()), comm::buffer_of(piece)));
    }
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

void average_over_replicas(const Groups& groups, const at::Tensor& array) {
  round_the_rings(groups, {array}, [](comm::Group& ring, comm::Buffer piece) {
    return ring.all_reduce(piece, comm::Reduction::average);
  });
}

void broadcast_to_shards(const Groups& groups, models::State& state) {
  if (!groups.shards()) return;
  std::vector<comm::Work> works;
  for (const models::Variable* variable : state.variables()) {
    if (variable->sharded_axis) continue;
    works.push_back(groups.shards()->broadcast(comm::buffer_of(variable->value), 0));
  }
  order_before_compute(works);
}

checkpoint::TensorMap gather_variables(const Groups& groups, models::State& state) {
  checkpoint::TensorMap whole;
  for (const models::Variable* variable : state.variables()) {
    const at::Tensor& value = whole[variable->name] = variable->value.detach();
    if (!variable->sharded_axis || !groups.shards()) continue;
    models::Shape stacked = value.sizes().vec();
    stacked.insert(stacked.begin(), state.shards());
    const at::Tensor blocks = at::empty(stacked, value.options());
    groups.shards()
        ->all_gather(comm::buffer_of(value), comm::buffer_of(blocks))
        .order_before_compute();
    whole[variable->name] = at::cat(blocks.unbind(), *variable->sharded_axis);
  }
  groups.synchronize();
  return whole;
}

}  // namespace troupe::engine

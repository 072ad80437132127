#include "runtime/training/state/replica_state.hpp"

#include <memory>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>
#include <nlohmann/json.hpp>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/training/collectives.hpp"

namespace troupe::training {
namespace {

/// Copies tensors of any layout, on any device, from one replica to those that have no state.
void copy_to_replicas(const std::vector<at::Tensor>& tensors, const Groups& groups,
                      const worker::Transfer& transfer) {
  std::vector<at::Tensor> dense;
  std::vector<at::Tensor> bytes;
  for (const at::Tensor& tensor : tensors) {
    dense.push_back(tensor.to(data::torch_device(groups.device())).contiguous());
    bytes.push_back(dense.back().flatten().view(at::kByte));
  }
  groups.hold(std::make_shared<std::vector<at::Tensor>>(bytes));
  const bool receives = transfer.origin == Origin::peer;
  const bool overhears = !receives && groups.plan().coordinate().replica != transfer.source_replica;
  (overhears ? overhear_broadcast : broadcast_to_replicas)(groups, bytes, transfer.source_replica);
  groups.confirm(groups.ring(0));
  for (std::size_t index = 0; receives && index < tensors.size(); ++index) {
    if (!dense[index].is_same(tensors[index])) tensors[index].copy_(dense[index]);
  }
}

/// What the source says, for all replicas.
nlohmann::json told_by(int source, const nlohmann::json& own, const Groups& groups) {
  std::vector<std::uint8_t> bytes = nlohmann::json::to_msgpack(own);
  const at::Tensor size = at::scalar_tensor(std::ssize(bytes), at::kLong);
  copy_to_replicas({size}, groups, {source});
  bytes.resize(size.item<std::int64_t>());
  const at::Tensor copy = at::from_blob(bytes.data(), std::ssize(bytes), at::kByte).clone();
  copy_to_replicas({copy}, groups, {source});
  const auto* first = copy.const_data_ptr<std::uint8_t>();
  return nlohmann::json::from_msgpack(first, first + copy.numel());
}

void copy_state(const ReplicaState& state, const Groups& groups, const worker::Transfer& transfer) {
  const bool is_source = groups.plan().coordinate().replica == transfer.source_replica;
  TensorMap rest = is_source && state.save_rest ? state.save_rest() : TensorMap();
  std::string layout;
  for (const StateTensor& own : state.tensors)
    layout += concat(own.key, own.value.scalar_type(), own.value.sizes());
  nlohmann::json contents = {{"layout", plan::hash_of(layout)}};
  for (const auto& [key, tensor] : rest)
    contents["rest"][key] = {tensor.scalar_type(), tensor.sizes().vec()};

  contents = told_by(transfer.source_replica, contents, groups);
  if (contents["layout"] != plan::hash_of(layout)) {
    throw InputError(
        concat("it keeps other state than replica ", transfer.source_replica, " does"));
  }
  std::vector<at::Tensor> tensors = state.arrays;
  for (const auto& [key, form] : contents["rest"].items()) {
    if (!is_source)
      rest[key] =
          at::empty(form[1].get<std::vector<std::int64_t>>(), form[0].get<at::ScalarType>());
    tensors.push_back(rest[key]);
  }
  copy_to_replicas(tensors, groups, transfer);
  if (transfer.origin == Origin::peer && state.load_rest) state.load_rest(rest);
}

}  // namespace

void load_state(const ReplicaState& state, const std::filesystem::path& checkpoint) {
  const StoredState stored(checkpoint);
  for (const StateTensor& own : state.tensors) {
    if (!own.needs.empty() && !(stored.contains(own.needs) && stored.contains(own.key))) continue;
    std::vector<std::int64_t> shape = own.value.sizes().vec();
    if (own.block) shape[own.block->axis] *= own.block->shards;
    const at::Tensor& whole = stored.find(own.key, shape);
    own.value.copy_(own.block ? whole.chunk(own.block->shards, own.block->axis)[own.block->shard]
                              : whole);
  }
  if (state.load_rest) state.load_rest(stored.tensors());
}

void transfer_state(const ReplicaState& state, const Groups& groups,
                    const worker::Transfer& transfer) {
  if (transfer.origin == Origin::checkpoint && groups.shards()) {
    std::vector<comm::Work> works;
    for (const StateTensor& own : state.tensors) {
      if (own.block || !own.needs.empty()) continue;
      works.push_back(groups.shards()->broadcast(comm::bytes_of(own.value), 0));
    }
    order_before_compute(works);
  }
  if (transfer.holders < groups.plan().mesh.replicas) copy_state(state, groups, transfer);
  groups.confirm(groups.job());
}

}  // namespace troupe::training

#include "runtime/training/state/replica_state.hpp"

#include <map>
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

/// Gives some ranks one's values of these tensors.
using Copy = std::function<void(const std::vector<at::Tensor>&)>;

/// What the source says.
nlohmann::json told(const nlohmann::json& own, const Copy& copy) {
  std::vector<std::uint8_t> bytes = nlohmann::json::to_msgpack(own);
  const at::Tensor size = at::scalar_tensor(std::ssize(bytes), at::kLong);
  copy({size});
  bytes.resize(size.item<std::int64_t>());
  const at::Tensor text = at::from_blob(bytes.data(), std::ssize(bytes), at::kByte).clone();
  copy({text});
  const auto* first = text.const_data_ptr<std::uint8_t>();
  return nlohmann::json::from_msgpack(first, first + text.numel());
}

/// On the source its rest, and elsewhere room for that. Its tensors are added to `tensors`.
TensorMap rest_like_sources(const ReplicaState& state, bool is_source, const Copy& copy,
                            std::vector<at::Tensor>& tensors) {
  TensorMap rest = is_source && state.save_rest ? state.save_rest() : TensorMap();
  nlohmann::json forms = nlohmann::json::object();
  for (const auto& [key, tensor] : rest) forms[key] = {tensor.scalar_type(), tensor.sizes().vec()};
  forms = told(forms, copy);
  for (const auto& [key, form] : forms.items()) {
    if (!is_source)
      rest[key] =
          at::empty(form[1].get<std::vector<std::int64_t>>(), form[0].get<at::ScalarType>());
    tensors.push_back(rest[key]);
  }
  return rest;
}

void copy_state(const ReplicaState& state, const Groups& groups, const worker::Transfer& transfer) {
  const int source = transfer.source_replica;
  const Copy to_all = [&](const auto& tensors) { copy_to_replicas(tensors, groups, {source}); };
  std::string layout;
  for (const StateTensor& own : state.tensors)
    layout += concat(own.key, own.value.scalar_type(), join(own.shape()));
  if (told(plan::hash_of(layout), to_all) != plan::hash_of(layout))
    throw InputError(concat("it keeps other state than replica ", source, " does"));
  std::vector<at::Tensor> tensors = state.arrays;
  const TensorMap rest =
      rest_like_sources(state, groups.plan().coordinate().replica == source, to_all, tensors);
  copy_to_replicas(tensors, groups, transfer);
  if (transfer.origin == Origin::peer && state.load_rest) state.load_rest(rest);
}

}  // namespace

std::vector<std::int64_t> StateTensor::shape() const {
  std::vector<std::int64_t> whole = piece ? piece->shape : value.sizes().vec();
  if (block) whole[block->sharding.axis] = block->whole_length;
  return whole;
}

void StateTensor::take_from(const at::Tensor& whole) const {
  const at::Tensor own = block ? block->cut_from(whole) : whole;
  value.copy_(piece ? part_of(own.flatten(), piece->in(piece->own)) : own);
}

std::vector<StateTensor> beside_weights(const ReplicaState& state, const Trained& trained,
                                        const std::vector<at::Tensor>& values,
                                        const std::string& prefix) {
  std::map<std::string, const StateTensor*> by_key;
  for (const StateTensor& tensor : state.tensors) by_key[tensor.key] = &tensor;
  std::vector<StateTensor> tensors;
  for (const at::Tensor& value : values) {
    const std::string& name = trained.parameters[tensors.size()]->name;
    const StateTensor& weights = *by_key.at(checkpoint::model_key(name));
    tensors.push_back(
        {prefix + name, value, weights.block, false, prefix + name, weights.is_saved_here});
  }
  return tensors;
}

void load_state(const ReplicaState& state, const worker::CheckpointFiles& checkpoint) {
  const StoredState stored(checkpoint);
  for (const StateTensor& own : state.tensors) {
    if (!own.needs.empty() && !(stored.contains(own.needs) && stored.contains(own.key))) continue;
    if (own.piece && !own.block) {
      own.value.copy_(stored.find(own.key, own.shape(), own.piece->in(own.piece->own)));
    } else {
      own.take_from(stored.find(own.key, own.shape()));
    }
  }
  if (state.load_rest) state.load_rest(stored.rest(state.is_of_rest));
}

void share_rest(const ReplicaState& state, const Groups& groups, int source_rank, bool receives) {
  const bool is_source = groups.plan().rank == source_rank;
  const Copy to_all = [&](const std::vector<at::Tensor>& tensors) {
    for (const at::Tensor& tensor : tensors) {
      const at::Tensor dense = tensor.to(data::torch_device(groups.device())).contiguous();
      groups.job().broadcast(comm::bytes_of(dense), source_rank).order_before_compute();
      groups.confirm(groups.job());
      if (!is_source) tensor.copy_(dense);
    }
  };
  std::vector<at::Tensor> tensors;
  const TensorMap rest = rest_like_sources(state, is_source, to_all, tensors);
  to_all(tensors);
  if (receives) state.load_rest(rest);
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

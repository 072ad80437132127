#include "runtime/training/state/saved_state.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/checkpoint/tensor_file.hpp"

namespace troupe::training {
namespace {

std::vector<SavedTensor> variables_of(Replica& replica) {
  std::vector<SavedTensor> tensors;
  for (const models::Variable* variable : replica.network.state().variables()) {
    tensors.push_back({checkpoint::model_key(variable->name), variable->value.detach(), variable,
                       variable->sharded_axis.has_value()});
  }
  return tensors;
}

/// The first is the one without which the others mean nothing.
std::vector<SavedTensor> optimizer_state_of(Replica& replica, std::size_t index) {
  const models::Parameter* parameter = replica.weights.trained()[index];
  std::vector<SavedTensor> tensors;
  for (const auto& [slot, value] : replica.optimizer.state_of(index)) {
    tensors.push_back({checkpoint::optimizer_key(slot, parameter->name), value, parameter,
                       parameter->sharded_axis && value.dim() > 0});
  }
  return tensors;
}

}  // namespace

std::vector<SavedTensor> saved_tensors_of(Replica& replica) {
  std::vector<SavedTensor> tensors = variables_of(replica);
  for (SavedTensor tied : variables_of(replica)) {
    for (const std::string& alias : tied.variable->aliases) {
      tied.key = checkpoint::model_key(alias);
      tensors.push_back(tied);
    }
  }
  for (std::size_t index = 0; index < replica.weights.trained().size(); ++index) {
    std::ranges::move(optimizer_state_of(replica, index), std::back_inserter(tensors));
  }
  return tensors;
}

void restore_checkpoint(Replica& replica, const std::filesystem::path& folder) {
  checkpoint::TensorMap stored;
  for (const CheckpointPart& part : checkpoint::read_manifest(folder).parts) {
    stored.merge(checkpoint::read_tensors(folder / part.file));
  }
  const models::State& state = replica.network.state();
  const auto take = [&](const SavedTensor& own) {
    const auto found = stored.find(own.key);
    if (found == stored.end()) return false;
    const at::IntArrayRef shape = own.is_sharded ? own.variable->shape : own.value.sizes();
    if (found->second.sizes() != shape) {
      throw InputError(concat(printable(folder.string()), ": ", quote(own.key), " has shape [",
                              join(found->second.sizes()), "], but the model needs [", join(shape),
                              ']'));
    }
    own.value.copy_(own.is_sharded ? state.local_block(*own.variable, found->second)
                                   : found->second);
    return true;
  };

  for (const SavedTensor& own : variables_of(replica)) {
    if (!take(own))
      throw InputError(concat(printable(folder.string()), ": has no ", quote(own.key)));
  }
  for (std::size_t index = 0; index < replica.weights.trained().size(); ++index) {
    const std::vector<SavedTensor> own = optimizer_state_of(replica, index);
    if (stored.contains(own.front().key)) std::ranges::for_each(own, take);
  }
}

}  // namespace troupe::training

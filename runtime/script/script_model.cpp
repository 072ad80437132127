#include "runtime/script/script_model.hpp"

#include <memory>
#include <set>

#include <ATen/ops/zeros.h>

#include "runtime/training/state/stored_state.hpp"

namespace troupe::script {
namespace {

using Kind = training::KeptState::Kind;

/// Of its bits, and so the same on any device.
std::int64_t sum_of(const at::Tensor& value) {
  const at::Tensor bytes = value.detach().contiguous().flatten().view(at::kByte);
  const bool is_whole =
      bytes.numel() > 0 && bytes.numel() % 4 == 0 && bytes.storage_offset() % 4 == 0;
  return (is_whole ? bytes.view(at::kInt).sum(at::kInt) : bytes.sum(at::kLong))
      .item<std::int64_t>();
}

}  // namespace

ScriptModel::ScriptModel(std::vector<ModelTensor> tensors)
    : tensors_(std::move(tensors)), frozen_sums_(at::zeros({std::ssize(tensors_)}, at::kLong)) {
  for (const ModelTensor& own : tensors_) originals_.emplace(own.value.unsafeGetTensorImpl(), &own);
}

void ScriptModel::keep(training::KeptState& kept,
                       const std::function<bool(int)>& is_own_layer) const {
  std::set<const ModelTensor*> used;
  for (const ModelTensor& own : tensors_) {
    if (is_own_layer(own.layer)) used.insert(&original_of(own.value));
  }
  for (const ModelTensor& own : tensors_) {
    const ModelTensor& original = original_of(own.value);
    if (used.contains(&original))
      kept.add(own.name, own.value, own.kind, !own.is_frozen() && is_own_layer(original.layer));
  }
  kept.add("frozen_sums", frozen_sums_, Kind::other, is_own_layer(0));
}

std::vector<std::int64_t> ScriptModel::checksums(bool is_partitioned) const {
  std::vector<std::int64_t> sums(tensors_.size());
  std::ranges::transform(tensors_, sums.begin(), [&](const ModelTensor& own) {
    return is_partitioned && own.kind == Kind::parameter ? own.value._version() : sum_of(own.value);
  });
  return sums;
}

checkpoint::TensorMap ScriptModel::changed_frozen(const training::KeptState& kept) const {
  checkpoint::TensorMap changed;
  const auto* first_sum = frozen_sums_.const_data_ptr<std::int64_t>();
  for (const ModelTensor& own : tensors_) {
    const std::string key = checkpoint::model_key(own.name);
    if (own.is_frozen() && kept.has(key) && sum_of(own.value) != *first_sum)
      changed[key] = own.value.detach();
    ++first_sum;
  }
  return changed;
}

void ScriptModel::note_start(std::size_t index, const at::Tensor& value) const {
  frozen_sums_.data_ptr<std::int64_t>()[index] = tensors_[index].is_frozen() ? sum_of(value) : 0;
}

checkpoint::TensorMap ScriptModel::read(const job::Path& checkpoint, Memory memory) const {
  const training::StoredState stored({checkpoint});
  for (const ModelTensor& own : tensors_) {
    if (&original_of(own.value) != &own) continue;
    const std::string key = own.key();
    const at::Tensor value = stored.find(key, own.value.sizes());
    if (memory == Memory::own || own.kind != Kind::parameter) {
      own.value.detach().copy_(value);
    } else if (memory == Memory::fresh) {
      own.value.set_data(value.to(own.value.device(), /*non_blocking=*/false, /*copy=*/true));
    } else {
      os::allow_private_writes(stored.raw(key).bytes);
      own.value.set_data(value);
    }
  }
  return stored.rest();
}

}  // namespace troupe::script

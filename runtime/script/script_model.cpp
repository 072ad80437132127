#include "runtime/script/script_model.hpp"

#include <memory>
#include <set>

#include <ATen/ops/zeros.h>

#include "runtime/checkpoint/store.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/host.hpp"
#include "runtime/training/state/initial_weights.hpp"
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

constexpr auto all_layers = [](int /*layer*/) { return true; };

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

std::vector<std::int64_t> ScriptModel::checksums() const {
  std::vector<std::int64_t> sums(tensors_.size());
  std::ranges::transform(tensors_, sums.begin(), sum_of, &ModelTensor::value);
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

checkpoint::TensorMap ScriptModel::take_initial_weights(const job::Job& job) const {
  training::KeptState kept;
  keep(kept, all_layers);
  training::InitialWeights(job, {}).check(kept.variables());
  training::InitialWeights(job, {}).copy_stored_to(kept.variables());
  if (job.checkpoint.from.empty()) return {};
  try {
    std::vector<std::string> damage;
    return read(checkpoint::find_checkpoint(job.checkpoint.from, damage));
  } catch (const InputError& error) {
    throw job.error_at("checkpoint.from", error.what());
  }
}

checkpoint::TensorMap ScriptModel::read(const job::Path& checkpoint) const {
  const training::StoredState stored(checkpoint);
  for (const ModelTensor& own : tensors_) {
    if (own.kind == Kind::unsaved_buffer) continue;
    own.value.detach().copy_(stored.find(checkpoint::model_key(own.name), own.value.sizes()));
  }
  return stored.tensors();
}

void ScriptModel::write_start(const job::Job& job, const job::Path& folder,
                              checkpoint::TensorMap rest) const {
  checkpoint::TensorMap frozen;
  auto* sum = frozen_sums_.data_ptr<std::int64_t>();
  for (const ModelTensor& own : tensors_) *sum++ = own.is_frozen() ? sum_of(own.value) : 0;
  training::KeptState kept;
  keep(kept, all_layers);
  for (const training::StateTensor& own : kept.state().tensors)
    (own.is_saved_here ? rest : frozen)[own.key] = own.value;

  checkpoint::Manifest manifest{.time = os::unix_time(), .job = job::to_toml(job)};
  manifest.parts.push_back(training::write_part(folder / checkpoint::part_name(0), rest));
  if (!frozen.empty())
    manifest.parts.push_back(training::write_part(folder / checkpoint::frozen_part, frozen));
  checkpoint::write_manifest(folder, manifest);
}

}  // namespace troupe::script

#include "runtime/script/start.hpp"

#include <deque>
#include <filesystem>
#include <map>

#include "runtime/checkpoint/store.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/host.hpp"

namespace troupe::script {
namespace {

using Kind = training::KeptState::Kind;

models::Variable variable_of(const ModelTensor& own) {
  return {.name = own.name,
          .shape = own.value.sizes().vec(),
          .type = own.value.scalar_type(),
          .is_frozen = !own.value.requires_grad()};
}

/// A file of weights may have a tied tensor under any of its names.
models::Model with_ties(const ScriptModel& model) {
  std::map<std::string, std::string> originals;
  for (const ModelTensor& own : model.tensors())
    originals[own.name] = model.original_of(own.value).name;
  return {.variable_of = [originals](const std::string& name) {
    return originals.contains(name) ? originals.at(name) : name;
  }};
}

void write_to(checkpoint::SafetensorsWriter& writer, const at::Tensor& value) {
  const at::Tensor dense = value.detach().cpu().contiguous();
  writer.write(checkpoint::raw_tensor_of(dense).bytes);
}

}  // namespace

Start::Start(const job::Job& job, const ScriptModel& model)
    : job_(job), model_(model), initial_(job, with_ties(model)) {
  std::deque<models::Variable> variables;
  std::vector<models::Variable*> originals;
  for (const ModelTensor& own : model.tensors()) {
    if (own.kind != Kind::unsaved_buffer && &model.original_of(own.value) == &own)
      originals.push_back(&variables.emplace_back(variable_of(own)));
  }
  initial_.check(originals);
  if (job.checkpoint.from.empty()) return;
  try {
    std::vector<std::string> damage;
    from_.emplace(
        worker::CheckpointFiles{checkpoint::find_checkpoint(job.checkpoint.from, damage)});
    for (const models::Variable& one : variables)
      from_->find(checkpoint::model_key(one.name), one.shape);
  } catch (const InputError& error) {
    throw job.error_at("checkpoint.from", error.what());
  }
}

std::optional<at::Tensor> Start::stored_value(std::size_t index) const {
  const ModelTensor& original = model_.original_of(model_.tensors().at(index).value);
  if (original.kind == Kind::unsaved_buffer || !(from_ || initial_.is_stored(original.name)))
    return std::nullopt;
  const at::Tensor value = from_ ? from_->find(original.key(), original.value.sizes())
                                 : initial_.value_of(variable_of(original));
  return value.to(original.value.scalar_type());
}

void Start::begin(const job::Path& folder, checkpoint::TensorMap rest) {
  folder_ = folder;
  rest_ = std::move(rest);
  rest_["state/frozen_sums"] = model_.frozen_sums();
  checkpoint::SafetensorsWriter::Contents trained;
  checkpoint::SafetensorsWriter::Contents frozen;
  for (const ModelTensor& own : model_.tensors())
    (own.is_frozen() ? frozen : trained)
        .emplace_back(own.key(), checkpoint::raw_tensor_of(own.value));
  for (const auto& [key, tensor] : rest_)
    trained.emplace_back(key, checkpoint::raw_tensor_of(tensor));
  std::filesystem::create_directories(folder);
  trained_.emplace(folder / checkpoint::part_name(0), trained);
  if (!frozen.empty()) frozen_.emplace(folder / checkpoint::frozen_part, frozen);
}

void Start::write(std::size_t index, const at::Tensor& value) {
  model_.note_start(index, value);
  write_to((model_.tensors().at(index).is_frozen() ? frozen_ : trained_).value(), value);
}

void Start::finish() {
  for (const auto& entry : rest_) write_to(trained_.value(), entry.second);
  checkpoint::Manifest manifest{.time = os::unix_time(), .job = job::to_toml(job_)};
  const auto add = [&](const std::string& name, checkpoint::SafetensorsWriter& writer) {
    manifest.parts.push_back(training::write_part(folder_ / name, [&] { return writer.finish(); }));
  };
  add(checkpoint::part_name(0), trained_.value());
  if (frozen_) add(checkpoint::frozen_part, *frozen_);
  checkpoint::write_manifest(folder_, manifest);
}

}  // namespace troupe::script

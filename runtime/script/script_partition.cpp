#include "runtime/script/script_partition.hpp"

#include <map>
#include <memory>
#include <utility>

#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "runtime/checkpoint/manifest.hpp"
#include "runtime/training/sync/sync.hpp"

namespace troupe::script {
namespace {

using Kind = training::KeptState::Kind;

std::vector<std::size_t> kept_parameters(const ScriptModel& model,
                                         const training::KeptState& kept) {
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < model.tensors().size(); ++index) {
    const ModelTensor& own = model.tensors()[index];
    if (own.kind == Kind::parameter && &model.original_of(own.value) == &own &&
        kept.has(checkpoint::model_key(own.name)))
      indices.push_back(index);
  }
  return indices;
}

std::vector<training::PartitionedParameter> describe(const ScriptModel& model,
                                                     const std::vector<std::size_t>& indices,
                                                     const WorkerPlan& plan) {
  std::vector<training::PartitionedParameter> all;
  all.reserve(indices.size());
  for (const std::size_t index : indices) {
    const ModelTensor& own = model.tensors()[index];
    all.push_back({own.name,
                   {own.value},
                   own.modules,
                   own.slots.size(),
                   plan.find_tied(own.name) != nullptr,
                   plan.chunk_of(own.layer)});
  }
  return all;
}

}  // namespace

ScriptPartition::ScriptPartition(const job::Job& job, const WorkerPlan& plan,
                                 const ScriptModel& model, const training::KeptState& kept,
                                 const training::Trained& trained, training::Buffers& buffers,
                                 Turns& turns, Optimizers optimizers)
    : model_(model),
      turns_(turns),
      optimizers_(std::move(optimizers)),
      tensor_of_(kept_parameters(model, kept)),
      // A script can write its weights unseen, and parity would then no longer match the range.
      state_(describe(model, tensor_of_, plan), *this, buffers,
             {trained.options, training::bucket_bytes(job, trained.options.device()),
              !job.cluster.parity && trained.options.device().is_cpu()}) {
  free_other_stages();
}

void ScriptPartition::free_other_stages() const {
  for (const ModelTensor& own : model_.tensors()) {
    if (own.kind != Kind::parameter || state_.index_of(model_.original_of(own.value).name))
      continue;
    own.value.set_data(at::zeros({}, own.value.options()).expand(own.value.sizes()));
  }
}

training::ReplicaState ScriptPartition::divide(training::ReplicaState whole) const {
  std::map<std::string, const ModelTensor*> originals;
  for (const ModelTensor& own : model_.tensors()) {
    if (own.kind == Kind::parameter)
      originals[checkpoint::model_key(own.name)] = &model_.original_of(own.value);
  }
  whole.arrays = {counters()};
  for (const training::StateTensor& own : std::exchange(whole.tensors, {})) {
    const auto found = originals.find(own.key);
    if (found == originals.end()) {
      whole.arrays.push_back(whole.tensors.emplace_back(own).value);
      continue;
    }
    const ModelTensor& original = *found->second;
    const std::size_t parameter = state_.index_of(original.name).value();
    whole.tensors.push_back(state_.piece_of(parameter, 0, own));
    if (own.key != checkpoint::model_key(original.name)) continue;
    for (std::size_t array = 1; const std::string& key : original.slots)
      whole.tensors.push_back(state_.piece_of(
          parameter, array++, {.key = key, .needs = key, .is_saved_here = own.is_saved_here}));
  }
  whole.is_of_rest = [](const std::string& key, at::IntArrayRef shape) {
    return !key.starts_with("optimizer/") || key.find("state.json/") != std::string::npos ||
           c10::multiply_integers(shape) <= 1;
  };
  return whole;
}

at::Tensor ScriptPartition::next_counters(const std::vector<bool>& used) {
  const at::Tensor flags = at::zeros({counters().size(0)}, at::kBool);
  for (std::size_t parameter = 0; parameter < used.size(); ++parameter)
    flags.data_ptr<bool>()[tensor_of_[parameter]] = used[parameter];
  return turns_.ask({.kind = Turn::Kind::count, .tensors = {{"used", flags}}}).at("counters");
}

void ScriptPartition::step(const worker::Update& update,
                           const std::vector<training::Piece>& pieces) {
  if (pieces.empty()) return;
  const double divisor = update.gradient_divisor / optimizers_.gradient_unit;
  Turn turn{Turn::Kind::step};
  for (const auto& [parameter, gradient, arrays] : pieces) {
    if (divisor != 1) gradient.div_(divisor);
    turn.tensors[concat(tensor_of_[parameter], "/gradient")] =
        gradient.to(arrays.front().scalar_type());
    for (std::size_t array = 0; array < arrays.size(); ++array)
      turn.tensors[concat(tensor_of_[parameter], '/', array)] = arrays[array];
  }
  turns_.ask(std::move(turn));
}

}  // namespace troupe::script

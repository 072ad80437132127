#pragma once

#include <functional>
#include <map>

#include "runtime/job/job.hpp"
#include "runtime/training/state/kept_state.hpp"

namespace troupe::script {

/// One name of one of the model's tensors.
struct ModelTensor {
  std::string name;
  at::Tensor value;  ///< the script's own
  training::KeptState::Kind kind;
  int layer = 0;

  bool is_frozen() const {
    return kind == training::KeptState::Kind::parameter && !value.requires_grad();
  }
};

/// A script's whole model, which every worker has. Frozen parameters are stored once, with step 0,
/// and again only if the script has changed them.
class ScriptModel {
 public:
  explicit ScriptModel(std::vector<ModelTensor> tensors);

  const std::vector<ModelTensor>& tensors() const { return tensors_; }
  /// The first of a tensor's names.
  const ModelTensor& original_of(const at::Tensor& value) const {
    return *originals_.at(value.unsafeGetTensorImpl());
  }
  /// Registers what these layers use, under all its names.
  void keep(training::KeptState& kept, const std::function<bool(int)>& is_own_layer) const;
  /// A number for each tensor, which changes with its bits.
  std::vector<std::int64_t> checksums() const;
  /// Of those that `kept` has.
  checkpoint::TensorMap changed_frozen(const training::KeptState& kept) const;

  /// Takes the weights of `model.init` and `checkpoint.from`, and gives the latter's tensors.
  checkpoint::TensorMap take_initial_weights(const job::Job& job) const;
  /// Writes the checkpoint of step 0.
  void write_start(const job::Job& job, const job::Path& folder, checkpoint::TensorMap rest) const;
  /// Reads the weights of a checkpoint, and gives all its tensors.
  checkpoint::TensorMap read(const job::Path& checkpoint) const;

 private:
  std::vector<ModelTensor> tensors_;
  std::map<const void*, const ModelTensor*> originals_;
  at::Tensor frozen_sums_;  ///< by name, at step 0
};

}  // namespace troupe::script

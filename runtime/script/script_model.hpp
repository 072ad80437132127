#pragma once

#include <functional>
#include <map>
#include <set>

#include "runtime/checkpoint/manifest.hpp"
#include "runtime/job/job.hpp"
#include "runtime/training/state/kept_state.hpp"

namespace troupe::script {

/// One name of one of the model's tensors.
struct ModelTensor {
  std::string name;
  at::Tensor value;  ///< the script's own
  training::KeptState::Kind kind;
  int layer = 0;
  // For a partition.
  std::set<int> modules;           ///< by their numbers, those that need it whole while they run
  std::vector<std::string> slots;  ///< the keys of its optimizer's

  /// In a checkpoint.
  std::string key() const {
    return kind == training::KeptState::Kind::unsaved_buffer ? "state/" + name
                                                             : checkpoint::model_key(name);
  }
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
  /// A number for each tensor, which changes with its bits; for a partition's parameters, with each
  /// write that autograd sees.
  std::vector<std::int64_t> checksums(bool is_partitioned) const;
  /// Of those that `kept` has.
  checkpoint::TensorMap changed_frozen(const training::KeptState& kept) const;

  /// Notes the value that a tensor has at step 0.
  void note_start(std::size_t index, const at::Tensor& value) const;
  const at::Tensor& frozen_sums() const { return frozen_sums_; }

  /// Where parameters get their memory from, when they are read.
  enum class Memory { own, fresh, mapped_file };
  /// Reads the weights of a checkpoint, and gives its other tensors.
  checkpoint::TensorMap read(const job::Path& checkpoint, Memory memory) const;

 private:
  std::vector<ModelTensor> tensors_;
  std::map<const void*, const ModelTensor*> originals_;
  at::Tensor frozen_sums_;  ///< by name, at step 0
};

}  // namespace troupe::script

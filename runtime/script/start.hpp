#pragma once

#include <optional>

#include "runtime/script/script_model.hpp"
#include "runtime/training/state/initial_weights.hpp"
#include "runtime/training/state/stored_state.hpp"

namespace troupe::script {

/// Writes a script's checkpoint of step 0, a tensor at a time, so that the model need never be
/// whole.
class Start {
 public:
  /// Throws `InputError` unless `model.init` and `checkpoint.from` fit. Both must outlive it.
  Start(const job::Job& job, const ScriptModel& model);

  /// What `checkpoint.from` has beside the model.
  checkpoint::TensorMap stored_rest() const {
    return from_ ? from_->rest() : checkpoint::TensorMap();
  }
  /// What either key has for one of the model's tensors.
  std::optional<at::Tensor> stored_value(std::size_t index) const;

  void begin(const job::Path& folder, checkpoint::TensorMap rest);
  /// For each of the model's tensors in turn.
  void write(std::size_t index, const at::Tensor& value);
  void finish();

 private:
  const job::Job& job_;
  const ScriptModel& model_;
  const training::InitialWeights initial_;
  std::optional<training::StoredState> from_;
  job::Path folder_;
  checkpoint::TensorMap rest_;
  std::optional<checkpoint::SafetensorsWriter> trained_;
  std::optional<checkpoint::SafetensorsWriter> frozen_;
};

}  // namespace troupe::script

#pragma once

// A replica's state under the names that checkpoints give it.

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/training/replica.hpp"

namespace troupe::training {

struct SavedTensor {
  std::string key;
  at::Tensor value;  ///< this worker's block, in place
  const models::Variable* variable;
  bool is_sharded = false;
};

/// The variables, and then the optimizer's state.
std::vector<SavedTensor> saved_tensors_of(Replica& replica);

/// Takes all state from a checkpoint, whatever layout wrote it. Optimizer state that it lacks
/// starts afresh. Throws `InputError` if it does not fit the model.
void restore_checkpoint(Replica& replica, const std::filesystem::path& folder);

}  // namespace troupe::training

#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "runtime/plan/shares.hpp"
#include "runtime/training/groups.hpp"
#include "runtime/training/state/stored_state.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {

/// A tensor of the state, under the key that checkpoints give it.
struct StateTensor {
  /// The part of the whole that one shard holds. The shards' blocks are equal, and in order.
  struct Block {
    std::int64_t axis = 0;
    int shard = 0;
    int shards = 1;
  };

  std::string key;
  at::Tensor value;  ///< this worker's block, in place
  std::optional<Block> block;
  bool is_trained = false;
  /// If a checkpoint may lack it, a key without which it is not read either.
  std::string needs;
  bool is_saved_here = true;  ///< false where an earlier stage holds it too
};

/// All that one worker holds of a run. It is saved, loaded and copied alike, whoever computes on
/// it.
struct ReplicaState {
  std::vector<StateTensor> tensors;
  std::vector<at::Tensor> arrays;  ///< all their memory, in as few pieces as can be
  /// Optional: the state whose tensors come and go, such as that of a user's own optimizer. The
  /// second is given more tensors than its own, and they last only for the call.
  std::function<TensorMap()> save_rest;
  std::function<void(const TensorMap&)> load_rest;
  int most_writers = 8;  ///< of a stage's replicas; more would only make more, and smaller, files
};

/// What may be lacking keeps its value. Throws `InputError` if the checkpoint does not fit.
void load_state(const ReplicaState& state, const std::filesystem::path& checkpoint);

/// All ranks call it. It writes to no holder's state, but that shards take the first one's values
/// of what they have read and hold alike.
void transfer_state(const ReplicaState& state, const Groups& groups,
                    const worker::Transfer& transfer);

}  // namespace troupe::training

#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "runtime/plan/ranges.hpp"
#include "runtime/plan/saving.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/training/groups.hpp"
#include "runtime/training/state/block.hpp"
#include "runtime/training/state/stored_state.hpp"
#include "runtime/training/state/trained.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {

/// A tensor of the state, under the key that checkpoints give it.
struct StateTensor {
  /// What a replica has of a block that lies in an array which is cut into ranges.
  struct Piece {
    std::vector<std::int64_t> shape;  ///< of the block
    plan::Span place;                 ///< in the array
    plan::Ranges ranges;
    int own = 0;

    /// Of the block's elements, those in a range.
    plan::Span in(int range) const { return plan::overlap(ranges.at(range), place); }
  };

  std::string key;
  at::Tensor value;  ///< this worker's block in place, or its piece of that, flat
  std::optional<Block> block;
  bool is_trained = false;
  /// If a checkpoint may lack it, a key without which it is not read either.
  std::string needs;
  bool is_saved_here = true;  ///< false where an earlier stage holds it too
  std::optional<Piece> piece;
  bool is_of_one_replica = false;  ///< each has its own, under its own key

  /// As it is saved.
  std::vector<std::int64_t> shape() const;
  /// Takes this worker's share of all values.
  void take_from(const at::Tensor& whole) const;
};

/// All that one worker holds of a run. It is saved, loaded and copied alike, whoever computes on
/// it.
struct ReplicaState {
  std::vector<StateTensor> tensors;
  std::vector<at::Tensor> arrays;  ///< all their memory but for ranges, in as few arrays as can be
  /// Optional: the state whose tensors come and go, such as that of a user's own optimizer. The
  /// second is given more tensors than its own, and they last only for the call.
  std::function<TensorMap()> save_rest;
  std::function<void(const TensorMap&)> load_rest;
  /// Optional: by a stored tensor's key and shape, whether `load_rest` has use for it.
  std::function<bool(const std::string&, at::IntArrayRef)> is_of_rest;
  int most_writers = plan::most_writers;
  int first_writer = 0;  ///< among the replicas; it writes the rest
};

/// Names `values`, one for each trained parameter, with `prefix` and the parameter's name. They are
/// sharded and saved as the weights in `state` are, and a checkpoint may lack them.
std::vector<StateTensor> beside_weights(const ReplicaState& state, const Trained& trained,
                                        const std::vector<at::Tensor>& values,
                                        const std::string& prefix);

/// What may be lacking keeps its value. Throws `InputError` if the checkpoint does not fit.
void load_state(const ReplicaState& state, const worker::CheckpointFiles& checkpoint);

/// All ranks call it. It writes to no holder's state, but that shards take the first one's values
/// of what they have read and hold alike.
void transfer_state(const ReplicaState& state, const Groups& groups,
                    const worker::Transfer& transfer);

/// All ranks call it. One that `receives` takes the rest of the state of a rank of another stage.
void share_rest(const ReplicaState& state, const Groups& groups, int source_rank, bool receives);

}  // namespace troupe::training

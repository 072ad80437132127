#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "runtime/training/partition/bucket_pool.hpp"
#include "runtime/training/partition/held_part.hpp"
#include "runtime/training/partition/piece_optimizer.hpp"
#include "runtime/training/partition/whole_weights.hpp"
#include "runtime/training/state/buffers.hpp"
#include "runtime/training/state/replica_state.hpp"

namespace troupe::training {

/// A worker's ranges of a stage's weights, gradients and optimizer state, and its parity. It
/// outlives generations, each of which deals the ranges out again.
class PartitionedState {
 public:
  struct Options {
    at::TensorOptions gradients;
    std::int64_t bucket_bytes = 0;
    /// Whether weights that stay whole may hold the worker's own range too, which saves a copy. Not
    /// on a GPU, where a gather that fails may spoil all of its output.
    bool shares_whole_weights = true;
  };

  /// `optimizer` and `buffers` must outlive it.
  PartitionedState(std::vector<PartitionedParameter> parameters, PieceOptimizer& optimizer,
                   Buffers& buffers, const Options& options);
  PartitionedState(const PartitionedState&) = delete;
  PartitionedState& operator=(const PartitionedState&) = delete;

  const std::vector<PartitionedParameter>& parameters() const { return parameters_; }
  const std::vector<Bucket>& buckets() const { return layout_.buckets; }
  std::optional<std::size_t> index_of(const std::string& name) const {
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? std::nullopt : std::optional(found->second);
  }
  /// Its bucket, and where in that.
  const std::pair<std::size_t, plan::Span>& place_of(std::size_t parameter) const {
    return places_.at(parameter);
  }
  WholeWeights& whole_weights() { return whole_; }
  BucketPool& pool() { return pool_; }
  /// Gives a bucket's whole weights memory, with any values.
  const at::Tensor& make_room_for(std::size_t bucket);

  // A generation begins with these calls, in order.
  /// Keeps only the part that it goes on from. One that reads a checkpoint gets zeros to read into.
  void enter(const init_train& order);
  /// Gives it this generation's ranges, beside the earlier ones.
  void deal(const Groups& groups, int source_replica);
  /// Once the rest of the state is there too.
  void encode_parity(const Groups& groups);
  /// Before its first step.
  void drop_earlier_part();

  /// Makes the weights whole, unless layers gather them as they run.
  void gather_weights(const Groups& groups);
  comm::Work gather(std::size_t bucket, const at::Tensor& whole, const Groups& groups) const;

  /// A copy. All replicas call it.
  at::Tensor gather_one(std::size_t parameter, const Groups& groups) const;

  /// Its piece of one array of a parameter, for saving and loading.
  StateTensor piece_of(std::size_t parameter, std::size_t array, StateTensor whole) const;
  /// Its range of a trained bucket's summed gradients.
  const at::Tensor& gradients_of(std::size_t bucket);
  int own_range() const { return parts_.back().range(); }

  // `used` is by parameter.
  void prepare_parity(const worker::Update& update, const std::vector<bool>& used,
                      const Groups& groups);
  /// Commits the buffers too.
  void update(const worker::Update& update, const std::vector<bool>& used);

 private:
  void free_working_memory();
  void add_part(std::shared_ptr<OwnRanges> ranges);
  at::Tensor pack(const at::Tensor& counters, const at::Tensor& buffers) const;
  /// Those in some elements of its range of a bucket, which have these `gradients`.
  void add_pieces(std::vector<Piece>& pieces, const std::vector<bool>& used,
                  const Parity::Cell& cell, const at::Tensor& gradients) const;

  const std::vector<PartitionedParameter> parameters_;
  PieceOptimizer& optimizer_;
  Buffers& buffers_;
  const Options options_;
  const PartLayout layout_;
  WholeWeights whole_;
  std::map<std::size_t, std::pair<std::size_t, plan::Span>> places_;
  std::map<std::string, std::size_t> by_name_;

  std::deque<HeldPart> parts_;
  Part name_;  ///< of this generation's
  Redeal redeal_;

  // These are made for a generation's first step, and freed before the next deals its ranges.
  BucketPool pool_;
  std::vector<at::Tensor> gradients_;
  std::optional<Parity> parity_;
  at::Tensor next_parity_;
  at::Tensor next_counters_;
};

}  // namespace troupe::training

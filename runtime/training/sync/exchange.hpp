#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <unordered_set>
#include <utility>
#include <vector>

#include "runtime/training/sync/scattered_gradients.hpp"

namespace troupe::training {

/// Gathers a partition's weights as layers need them, and reduces gradients as they are complete.
///
/// Replicas need not run the same layers, or any. Within a *round*, each tells the others what it
/// wants and what it has, by a small all-reduce, and then all make the calls that follow from the
/// result. One that is done goes on with that until all are. It lasts for one generation.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(const Groups& groups, PartitionedState& state, ScatteredGradients& gradients);

  // All replicas of a stage run the same rounds. `work` may be null.
  void forward_round(const std::function<void()>& work);
  /// The replicas' micro-batches are neighbours, in their order.
  void backward_round(std::int64_t micro_batch, const std::function<void()>& work);
  /// Frees the gathered weights, which an update would make stale.
  void end_step();

  // Within a round. If a peer fails, these two leave any values in the weights and return, so that
  // a script's loop gets to the end of its pass. The round then throws.
  void enter(int layer);
  /// Replaces the outputs that are views of weights by copies.
  void leave(int layer, std::span<at::Tensor> outputs);
  /// Has a backward pass from `roots` gather the weights that each of its nodes had in use.
  void watch(std::span<const at::Tensor> roots, std::uint64_t first_node = 0);
  bool is_in_round() const { return is_in_round_; }

 private:
  using Layers = std::set<int>;

  /// What a replica says of a bucket's weights. The highest counts.
  enum Wish : std::uint8_t { unwanted, wanted_next, wanted_now };

  void run_round(const std::function<void()>& work);
  Layers layers_in_use() const;
  void mark();
  void before_node(const Layers& layers);
  void gather(int next_layer);
  /// Tells whether any replica is still at work.
  bool trade(bool is_at_work);
  void release_unwanted();

  const Groups& groups_;
  PartitionedState& state_;
  ScatteredGradients& gradients_;
  const bool gathers_;
  const bool overlaps_;  ///< whether operations move on while this thread computes
  std::multimap<int, std::size_t> buckets_of_;  ///< by layer
  std::shared_ptr<std::byte> message_;

  bool is_in_round_ = false;
  std::exception_ptr failure_;
  std::vector<Wish> wishes_;  ///< by bucket
  std::vector<comm::Work> arrivals_;
  std::vector<std::pair<int, std::uint64_t>> entered_;  ///< layers, and the first node of each
  Layers of_node_;                                      ///< that the backward pass is in
  /// Autograd numbers its nodes as it makes them. From each of these on, so many layers were in
  /// use.
  std::map<std::uint64_t, Layers> marks_;
  std::unordered_set<std::uint64_t> watched_;
};

}  // namespace troupe::training

#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <span>

#include "runtime/training/partition/partitioned_state.hpp"
#include "runtime/training/sync/range_sum.hpp"
#include "runtime/training/sync/sync.hpp"
#include "runtime/training/sync/tied_sums.hpp"

namespace troupe::training {

/// For a partition. A bucket's gradients have memory only from their first write in a backward
/// pass until the replicas have reduced them, which leaves each replica the sum of its own range.
/// The `Exchange` says when that is.
class ScatteredGradients : public Sync {
 public:
  ScatteredGradients(const job::Job& job, const Trained& trained, device::Device& device,
                     PartitionedState& state);

  Voter::Layout join(const Groups& groups) override;
  void leave() override;
  void begin_step(std::int64_t micro_batches) override;
  void agree() override;
  void measure(const at::Tensor& squares, bool is_exact) const override;
  /// By the partition's parameters.
  std::vector<bool> used_parameters();

  // For the exchange. A sum is a bucket's, or in reproducible mode also that of a further use.
  std::size_t sums() const { return sums_.size(); }
  /// `on_complete` is called whenever the pass has given a sum all that it will.
  void begin_round(std::int64_t micro_batch, std::function<void()> on_complete);
  bool is_open(std::size_t sum) const { return sums_[sum].open.defined() && !sums_[sum].is_sent; }
  bool is_complete(std::size_t sum) const;
  /// All replicas call it, open or not.
  void start_reduction(std::size_t index);
  void finish_reductions();
  /// Throws `PeerError` if the step must be taken again.
  void end_round();

 private:
  struct Term {
    models::Parameter* parameter;
    std::size_t index;  ///< of the original, among the trained
    plan::Span place;
    std::optional<std::int64_t> square;  ///< its term of the norm, if it counts in that
    bool is_done = false;
  };

  struct Sum {
    std::size_t bucket = 0;
    std::vector<Term> terms;
    bool is_of_twin = false;
    bool is_late =
        false;  ///< nested backward passes add to it, so it waits for the end of the pass
    // Of a round.
    at::Tensor open;
    bool is_sent = false;
    // Of a step.
    at::Tensor total;
    bool has_total = false;
    RangeSum in_order;
  };

  struct Reduction {
    Sum* sum;
    at::Tensor sent;
    at::Tensor received;
    comm::Work work;
  };

  void after(const Backward& /*pass*/) override {}
  void open(Sum& sum);
  void close(Sum& sum);
  plan::Ranges ranges_of(const Sum& sum) const;
  void measure_whole(const at::Tensor& squares) const;

  PartitionedState& state_;
  const bool is_in_order_;
  const at::Tensor nothing_;  ///< a closed gradient, which only shows that its parameter is trained
  std::deque<Sum> sums_;
  std::vector<std::size_t> parameter_of_;  ///< in the partition, by trained parameter

  const Groups* groups_ = nullptr;
  std::optional<TiedSums> tied_;
  std::vector<Reduction> reductions_;
  std::int64_t first_micro_batch_ = 0;  ///< of the round
  std::function<void()> on_complete_;
  bool is_spoilt_ = false;
};

}  // namespace troupe::training

#pragma once

#include <deque>
#include <vector>

#include "runtime/training/groups.hpp"
#include "runtime/training/state/trained.hpp"
#include "runtime/training/sync/wire_sum.hpp"
#include "runtime/worker/rounds.hpp"

namespace troupe::training {

/// `train.average = "weights"`, and `[outer]`. All replicas have the same *outer weights*, and a
/// replica's *change* is how far its own are from those. An exchange sums the changes of a
/// fragment, and the outer optimizer steps on their mean. A replica goes on from the new outer
/// weights, with what it did not send: its steps since the exchange began, and what rounding left
/// out.
///
/// Weights that are tied across stages go unrounded in the last fragment, so their copies stay
/// equal.
class AveragedWeights : public worker::Rounds {
 public:
  /// The job and `trained` must outlive it.
  AveragedWeights(const job::Job& job, const Trained& trained, const WorkerPlan& plan);

  /// `groups` must last until `leave`, which must follow their end.
  void join(const Groups& groups) { groups_ = &groups; }
  void leave();

  /// Takes this replica's weights as the outer ones, with no momentum.
  void reset();
  // Each has the layout of the trained parameters.
  const at::Tensor& weights() const { return weights_; }
  /// Undefined if the optimizer has none.
  const at::Tensor& momentum() const { return momentum_; }

  /// By trained parameter, the mean of the replicas' own weights. All ranks call it, and it changes
  /// nothing.
  std::vector<at::Tensor> mean();

 private:
  /// Some of the parameters, in an array of their own. Those that are rounded come first.
  struct Fragment {
    std::vector<std::size_t> parameters;
    plan::FlatLayout layout;
    std::int64_t rounded = 0;  ///< elements
  };

  Fragment fragment_of(std::vector<std::size_t> rounded,
                       const std::vector<std::size_t>& tied) const;
  /// The place of a fragment's n-th parameter in its array.
  at::Tensor place_in(const at::Tensor& array, const Fragment& fragment, std::size_t n) const;
  at::Tensor own(std::size_t parameter) const {
    return trained_.parameters[parameter]->value.detach();
  }
  /// Gives the array that is to hold the sum.
  at::Tensor start_sum(const Fragment& fragment, const at::Tensor& residual);

  void send(std::int64_t fragment) override;
  bool has_sum() override;
  void await_sum() override;
  void enter_vote() override { vote_ = groups_->job().barrier(); }
  void await_vote() override;
  void merge() override;
  Step latest_of(Step own) override;

  const job::Outer& settings_;
  const Trained& trained_;
  std::vector<Fragment> fragments_;
  Fragment whole_;
  at::Tensor weights_;
  at::Tensor momentum_;
  std::vector<at::Tensor> weight_parts_;
  std::vector<at::Tensor> momentum_parts_;

  // Of the open exchange.
  const Fragment* fragment_ = nullptr;
  int replicas_ = 1;
  at::Tensor sum_;
  at::Tensor unsent_;  ///< less the replica's own weights; undefined if it sends all of its change

  // Of one generation.
  const Groups* groups_ = nullptr;
  std::deque<WireSum> sums_;
  comm::Work vote_;
};

}  // namespace troupe::training

#pragma once

#include <memory>

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include "runtime/training/optim/fused_step.hpp"
#include "runtime/training/partition/piece_optimizer.hpp"

namespace troupe::training {

/// The optimizer of the job file, for a partition.
class FusedPieces : public PieceOptimizer {
 public:
  /// `groups` has that of each parameter.
  FusedPieces(const job::Optimizer& settings, std::vector<std::size_t> groups)
      : settings_(settings), groups_(std::move(groups)), steps_(at::zeros({std::ssize(groups_)})) {}

  const at::Tensor& counters() const override { return steps_; }

  at::Tensor next_counters(const std::vector<bool>& used) override {
    const at::Tensor next = steps_.clone();
    for (std::size_t index = 0; index < used.size(); ++index)
      next.data_ptr<float>()[index] += used[index] ? 1 : 0;
    return next;
  }

  void step(const worker::Update& update, const std::vector<Piece>& pieces) override {
    if (pieces.empty()) return;
    const at::Device device = pieces.front().gradient.device();
    const at::Tensor steps = steps_.add(1).to(device, /*non_blocking=*/true);
    std::vector<FusedCall> calls;
    for (const auto& [parameter, gradient, arrays] : pieces) {
      FusedCall& call =
          call_for(calls, groups_[parameter], steps_.const_data_ptr<float>()[parameter] == 0);
      call.values.push_back(arrays.front());
      call.gradients.push_back(gradient);
      call.steps.push_back(steps[static_cast<std::int64_t>(parameter)]);
      for (std::size_t slot = 1; slot < arrays.size(); ++slot)
        call.slots.at(slot - 1).push_back(arrays[slot]);
    }
    const at::Tensor divisor = at::full({}, update.gradient_divisor, steps.options());
    for (const FusedCall& call : calls)
      call.run(settings_, update.learning_rates[call.group], divisor);
  }

 private:
  const job::Optimizer& settings_;
  const std::vector<std::size_t> groups_;
  const at::Tensor steps_;
};

}  // namespace troupe::training

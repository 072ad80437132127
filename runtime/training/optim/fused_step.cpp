#include "runtime/training/optim/fused_step.hpp"

#include <algorithm>

#include <ATen/ops/_fused_adagrad.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/_fused_sgd.h>

namespace troupe::training {

using job::OptimizerKind;

std::vector<std::string> slot_names(const job::Optimizer& settings, std::size_t group) {
  const job::OptimizerOptions& options = job::options_of(settings, group);
  if (settings.kind == OptimizerKind::adagrad) return {"sum"};
  if (settings.kind == OptimizerKind::sgd) {
    if (options.momentum > 0) return {"momentum_buffer"};
    return {};
  }
  if (options.amsgrad) return {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  return {"exp_avg", "exp_avg_sq"};
}

FusedCall& call_for(std::vector<FusedCall>& calls, std::size_t group, bool first_step) {
  const auto found = std::ranges::find_if(calls, [&](const FusedCall& call) {
    return call.group == group && call.first_step == first_step;
  });
  return found == calls.end() ? calls.emplace_back(FusedCall{group, first_step}) : *found;
}

void FusedCall::run(const job::Optimizer& settings, double rate, const at::Tensor& divisor) const {
  const job::OptimizerOptions& with = job::options_of(settings, group);
  switch (settings.kind) {
    case OptimizerKind::sgd:
      return at::_fused_sgd_(values, gradients, slots[0], with.weight_decay, with.momentum, rate,
                             with.dampening, with.nesterov, with.maximize,
                             first_step && with.momentum > 0, divisor);
    case OptimizerKind::adam:
      return at::_fused_adam_(values, gradients, slots[0], slots[1], slots[2], steps, rate,
                              with.betas[0], with.betas[1], with.weight_decay, with.eps,
                              with.amsgrad, with.maximize, divisor);
    case OptimizerKind::adamw:
      return at::_fused_adamw_(values, gradients, slots[0], slots[1], slots[2], steps, rate,
                               with.betas[0], with.betas[1], with.weight_decay, with.eps,
                               with.amsgrad, with.maximize, divisor);
    case OptimizerKind::adagrad:
      return at::_fused_adagrad_(values, gradients, slots[0], steps, rate, with.lr_decay,
                                 with.weight_decay, with.eps, with.maximize, divisor);
  }
}

}  // namespace troupe::training

#include "runtime/training/optim/optimizer.hpp"

#include <algorithm>

#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include "runtime/training/state/flat.hpp"

namespace troupe::training {

using job::OptimizerKind;

Optimizer::Optimizer(const job::Optimizer& settings, const Trained& trained)
    : settings_(settings),
      parameters_(trained.parameters),
      trained_(trained),
      has_stepped_(parameters_.size()) {
  const at::TensorOptions options = trained.options;
  steps_ = arrays_.emplace_back(at::zeros({std::ssize(parameters_)}, options));
  step_increments_ = at::zeros_like(steps_);
  divisor_ = at::ones({}, options);

  for (const models::Parameter* parameter : parameters_) {
    const std::size_t group = groups_.emplace_back(job::group_of(settings, parameter->name));
    for (std::size_t slot = 0; slot < slots_in(group); ++slot) {
      if (!slots_[slot].empty()) continue;
      slots_[slot] =
          trained.parts_of(arrays_.emplace_back(flat_zeros(trained.layout.size, options)));
    }
  }
}

void Optimizer::reset() {
  for (const at::Tensor& array : arrays_) array.zero_();
  if (settings_.kind != OptimizerKind::adagrad) return;
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    slots_[0][index].fill_(job::options_of(settings_, groups_[index]).initial_accumulator_value);
  }
}

std::vector<std::pair<std::string, at::Tensor>> Optimizer::state_of(std::size_t index) const {
  const std::vector<std::string> names = slot_names(settings_, groups_[index]);
  std::vector<std::pair<std::string, at::Tensor>> state;
  state.reserve(slots_in(groups_[index]) + 1);
  for (std::size_t slot = 0; slot < slots_in(groups_[index]); ++slot) {
    state.emplace_back(names[slot], slots_[slot][index]);
  }
  state.emplace_back("step", steps_[static_cast<std::int64_t>(index)]);
  return state;
}

void Optimizer::reread_state() {
  const at::Tensor steps = steps_.cpu();
  for (std::size_t index = 0; index < has_stepped_.size(); ++index) {
    has_stepped_[index] = steps.const_data_ptr<float>()[index] > 0;
  }
  calls_are_for_.clear();
}

void Optimizer::step(const worker::Update& update, const at::Tensor& gradients,
                     const std::vector<bool>& used) {
  if (used != calls_are_for_) prepare_calls(trained_.parts_of(gradients), used);
  steps_.add_(step_increments_);
  divisor_.fill_(update.gradient_divisor);
  for (const FusedCall& call : calls_)
    call.run(settings_, update.learning_rates[call.group], divisor_);
}

void Optimizer::prepare_calls(const std::vector<at::Tensor>& gradients,
                              const std::vector<bool>& used) {
  calls_.clear();
  calls_are_for_ = used;
  step_increments_.zero_();
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    if (!used[index]) continue;
    const bool first_step = !has_stepped_[index];
    has_stepped_[index] = true;
    if (first_step) calls_are_for_.clear();  // these calls will not do for a second step

    FusedCall* call = &call_for(calls_, groups_[index], first_step);
    const auto place = static_cast<std::int64_t>(index);
    step_increments_[place].fill_(1);
    // Unseen by autograd, as a service steps while other batches are between their two passes.
    call->values.push_back(parameters_[index]->value.variable_data());
    call->gradients.push_back(gradients[index]);
    call->steps.push_back(steps_[place]);
    for (std::size_t slot = 0; slot < slots_in(call->group); ++slot) {
      call->slots[slot].push_back(slots_[slot][index]);
    }
  }
}

}  // namespace troupe::training

#include "runtime/training/sync/reducer.hpp"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/autograd/variable.h>

#include "runtime/data/staging.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

namespace autograd = torch::autograd;

Reducer::Reducer(const Weights& weights, device::Device& device, std::int64_t elements)
    : device_(device), used_(weights.trained().size()) {
  const plan::Span flags{elements, elements + std::ssize(used_)};
  gradients_ = flat_zeros(flags.end, weights.trained_values().options());
  flags_ = part_of(gradients_, flags);
  staged_flags_ = data::staging_tensor(device, flags_.sizes(), at::kFloat);
}

Reducer::~Reducer() = default;

void Reducer::watch(models::Parameter& parameter, const std::function<void()>& done) {
  // Autograd runs this node once in a pass, after every use of the parameter.
  accumulators_.push_back(autograd::impl::grad_accumulator(parameter.value));
  accumulators_.back()->add_post_hook(std::make_unique<autograd::utils::LambdaPostHook>(
      [&parameter, done](const autograd::variable_list& outputs, const autograd::variable_list&) {
        if (const at::Tensor fresh = std::move(parameter.value.mutable_grad()); fresh.defined()) {
          parameter.add_gradient(fresh.is_sparse() ? fresh.to_dense() : fresh);
        }
        done();
        return outputs;
      }));
}

void Reducer::set_flag(std::size_t index, bool is_used) {
  staged_flags_.data_ptr<float>()[index] = is_used ? 1 : 0;
}

void Reducer::upload_flags() {
  device_.upload(flags_.data_ptr(), staged_flags_.data_ptr(), flags_.nbytes());
}

void Reducer::download_flags() {
  device_.download(staged_flags_.data_ptr(), flags_.data_ptr(), flags_.nbytes());
}

const std::vector<bool>& Reducer::used() {
  const float* users = staged_flags_.const_data_ptr<float>();
  for (std::size_t index = 0; index < used_.size(); ++index) used_[index] = users[index] > 0;
  return used_;
}

}  // namespace troupe::training

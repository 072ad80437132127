#include "runtime/training/sync/sync.hpp"

#include <ATen/Dispatch.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>
#include <torch/csrc/autograd/variable.h>

#include "runtime/data/staging.hpp"

namespace troupe::training {

Sync::Sync(const Trained& trained, device::Device& device, std::int64_t elements)
    : trained_(trained), device_(device), used_(trained.size()) {
  const plan::Span flags{elements, elements + std::ssize(used_)};
  gradients_ = flat_zeros(flags.end, trained.options);
  flags_ = part_of(gradients_, flags);
  staged_flags_ = data::staging_tensor(device, flags_.sizes(), flags_.scalar_type());
}

Sync::~Sync() {
  for (const auto& [accumulator, key] : hooks_) accumulator->del_post_hook(key);
}

void Sync::backward(const Backward& pass, const std::function<void()>& run) {
  before(pass);
  pass_ = &pass;
  ++passes_;
  const auto end = c10::make_scope_exit([this] { pass_ = nullptr; });
  run();
  after(pass);
}

void Sync::watch(models::Parameter& parameter, const std::function<void(const Backward&)>& done) {
  namespace autograd = torch::autograd;
  const auto last_pass = std::make_shared<std::int64_t>(0);
  const auto collect = [this, &parameter, done, last_pass](
                           const autograd::variable_list& outputs,
                           const autograd::variable_list& /*inputs*/) {
    if (!pass_)
      return outputs;  // a pass of the user's own, which leaves its gradients where they are
    if (std::exchange(*last_pass, passes_) == passes_) has_seen_repeats_ = true;
    parameter.collect_gradient(pass_->weight);
    done(*pass_);
    return outputs;
  };
  // Autograd runs this node once in a pass, after every use of the parameter.
  const auto accumulator = autograd::impl::grad_accumulator(parameter.value);
  hooks_.emplace_back(accumulator, accumulator->add_post_hook(
                                       std::make_unique<autograd::utils::LambdaPostHook>(collect)));
}

void Sync::set_flag(std::size_t index, bool is_used) {
  AT_DISPATCH_FLOATING_TYPES(flags_.scalar_type(), "set_flag",
                             [&] { staged_flags_.data_ptr<scalar_t>()[index] = is_used; });
}

void Sync::upload_flags() {
  device_.upload(flags_.data_ptr(), staged_flags_.data_ptr(), flags_.nbytes());
}

void Sync::download_flags() {
  device_.download(staged_flags_.data_ptr(), flags_.data_ptr(), flags_.nbytes());
}

const std::vector<bool>& Sync::used() {
  AT_DISPATCH_FLOATING_TYPES(flags_.scalar_type(), "used", [&] {
    std::copy_n(staged_flags_.const_data_ptr<scalar_t>(), used_.size(), used_.begin());
  });
  return used_;
}

}  // namespace troupe::training

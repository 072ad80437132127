#include "runtime/kernels/gelu.hpp"

#include <ATen/ops/gelu.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "runtime/kernels/product.hpp"
#include "runtime/models/backward_node.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::models {
namespace {

namespace autograd = torch::autograd;

class TanhGeluBackward : public autograd::Node {
 public:
  explicit TanhGeluBackward(const at::Tensor& input)
      : Node(autograd::collect_next_edges(input)), input_(input, /*is_output=*/false) {}

  void release_variables() override { input_.reset_data(); }

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    if (!gradients[0].defined()) return autograd::variable_list(num_outputs());
    return {kernels::tanh_gelu_backward(input_.unpack(), gradients[0])};
  }

  autograd::SavedVariable input_;
};

}  // namespace

at::Tensor tanh_gelu(const at::Tensor& input) {
  if (!kernels::is_cpu_float(input)) return at::gelu(input, "tanh");
  at::Tensor result = kernels::tanh_gelu(input.detach());
  if (!autograd::compute_requires_grad(input)) return result;
  set_backward<TanhGeluBackward>(result, input);
  return result;
}

}  // namespace troupe::models

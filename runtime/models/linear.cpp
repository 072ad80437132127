#include "runtime/models/linear.hpp"

#include <cmath>
#include <utility>

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "runtime/comm/tensors/differentiable.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/kernels/product.hpp"
#include "runtime/models/backward_node.hpp"
#include "runtime/models/operations.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::models {
namespace {

namespace autograd = torch::autograd;

struct LinearOperands {
  Parameter* weight;
  Parameter* bias;
  WeightLayout layout;

  void add_gradients(const at::Tensor& input_rows, const at::Tensor& gradient_rows) const {
    if (bias && bias->gradient.defined()) bias->add_gradient(gradient_rows.sum(0));
    if (!weight->gradient.defined()) return;
    if (layout == WeightLayout::outputs_by_inputs) {
      weight->add_product_to_gradient(gradient_rows.t(), input_rows);
    } else {
      weight->add_product_to_gradient(input_rows.t(), gradient_rows);
    }
  }
};

/// Its edges lead to the input, the weight and the bias. The last two get no gradient through
/// them, but autograd still visits them, which tells the `Sync` that they are complete.
class LinearBackward : public autograd::Node {
 public:
  LinearBackward(autograd::edge_list&& edges, const at::Tensor& input, at::Tensor matrix,
                 LinearOperands operands, DeferredWork* deferred)
      : Node(std::move(edges)),
        input_(input, /*is_output=*/false),
        matrix_(std::move(matrix)),
        operands_(operands),
        deferred_(deferred) {}

  void release_variables() override {
    input_.reset_data();
    matrix_.reset();
  }

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    autograd::variable_list results(num_outputs());
    if (!gradients[0].defined()) return results;
    const at::Tensor input = input_.unpack();
    const at::Tensor input_rows = input.reshape({-1, input.size(-1)});
    const at::Tensor rows = gradients[0].reshape({-1, gradients[0].size(-1)});
    if (should_compute_output(0)) results[0] = kernels::product(rows, matrix_).view(input.sizes());
    if (deferred_) {
      deferred_->push_back([=, operands = operands_] { operands.add_gradients(input_rows, rows); });
    } else {
      operands_.add_gradients(input_rows, rows);
    }
    return results;
  }

  autograd::SavedVariable input_;
  at::Tensor matrix_;
  LinearOperands operands_;
  DeferredWork* deferred_;
};

Variable weight_of(const std::string& name, LinearSizes sizes, Parallel parallel) {
  Variable weight{
      name + ".weight", {sizes.outputs, sizes.inputs}, uniform(1 / std::sqrt(sizes.inputs))};
  if (parallel != Parallel::none) weight.sharding = {.axis = parallel == Parallel::columns ? 0 : 1};
  return weight;
}

Variable bias_of(const std::string& name, LinearSizes sizes, Parallel parallel) {
  Variable bias{name + ".bias", {sizes.outputs}, uniform(1 / std::sqrt(sizes.inputs))};
  if (parallel == Parallel::columns) bias.sharding = Sharding{};
  return bias;
}

/// `matrix` has the weight's values as outputs by inputs, in the product's type, with no history.
at::Tensor multiply(const at::Tensor& given, const at::Tensor& matrix,
                    const LinearOperands& operands, const Context& context) {
  const bool is_cast = matrix.scalar_type() != at::kFloat;
  const at::Tensor input = is_cast ? given.to(matrix.scalar_type()) : given;
  const at::Tensor& weight = operands.weight->value;
  const at::Tensor bias = operands.bias ? operands.bias->value : at::Tensor();
  at::Tensor output = kernels::product(input, matrix.t(), bias);
  if (!autograd::compute_requires_grad(input, weight, bias)) return output;
  set_backward<LinearBackward>(output, autograd::collect_next_edges(input, weight, bias), input,
                               matrix, operands, context.deferred);
  return output;
}

}  // namespace

at::Tensor linear(const at::Tensor& input, Parameter& weight, Parameter* bias,
                  const Context& context, WeightLayout layout) {
  at::Tensor matrix = weight.value.variable_data();
  if (layout == WeightLayout::inputs_by_outputs) matrix = matrix.t();
  return multiply(input, matrix.to(product_type(input)), {&weight, bias, layout}, context);
}

at::Tensor padded_linear(const at::Tensor& input, Parameter& weight, const Context& context) {
  constexpr std::int64_t tile = 64;
  const std::int64_t outputs = weight.value.size(0);
  if (outputs % tile == 0 || !data::takes_gpu_paths(input.device())) {
    return linear(input, weight, nullptr, context);
  }
  const at::Tensor matrix = at::empty({plan::divide_up(outputs, tile) * tile, weight.value.size(1)},
                                      input.options().dtype(product_type(input)));
  matrix.slice(0, 0, outputs).copy_(weight.value.variable_data());
  matrix.slice(0, outputs).zero_();
  return multiply(input, matrix, {&weight, nullptr, WeightLayout::outputs_by_inputs}, context)
      .narrow(-1, 0, outputs);
}

at::Tensor parallel_linear(Parallel parallel, const at::Tensor& input, Parameter& weight,
                           Parameter& bias, const Context& context, WeightLayout layout) {
  if (!context.shards || parallel == Parallel::none)
    return linear(input, weight, &bias, context, layout);
  if (parallel == Parallel::columns)
    return linear(comm::identity(input, *context.shards), weight, &bias, context, layout);
  return comm::all_reduce(linear(input, weight, nullptr, context, layout), *context.shards) +
         bias.value;
}

Linear::Linear(State& state, const std::string& name, LinearSizes sizes, Parallel parallel)
    : weight_(state.parameter(weight_of(name, sizes, parallel))),
      bias_(state.parameter(bias_of(name, sizes, parallel))),
      parallel_(parallel) {}

at::Tensor Linear::operator()(const at::Tensor& input, Context& context) const {
  return parallel_linear(parallel_, input, weight_, bias_, context);
}

at::Tensor dropout(const at::Tensor& input, double rate, Context& context,
                   std::optional<std::int64_t> sharded_axis) {
  if (!context.training || rate == 0) return input;
  const int shards = sharded_axis && context.shards ? context.shards->size() : 1;
  const std::int64_t axis = sharded_axis.value_or(0);
  Shape shape = input.sizes().vec();
  shape[axis] *= shards;
  at::Tensor mask = at::empty(shape, input.options()).bernoulli_(1 - rate, context.generator());
  if (shards > 1) mask = mask.chunk(shards, axis)[context.shards->rank()];
  return input * mask.div_(1 - rate);
}

}  // namespace troupe::models

#pragma once

#include <string>

#include "runtime/models/model.hpp"

namespace troupe::models {

/// The shape of a linear layer's weight.
enum class WeightLayout { outputs_by_inputs, inputs_by_outputs };

/// A matrix product, plus `bias` unless that is null. Its backward pass writes the weight's
/// gradient straight into the bucket, where autograd would allocate one that then had to be copied;
/// or it defers that, if the schedule asks.
at::Tensor linear(const at::Tensor& input, Parameter& weight, Parameter* bias,
                  const Context& context, WeightLayout layout = WeightLayout::outputs_by_inputs);

/// As `linear` with no bias. A GPU's fast kernels need aligned rows, which GPT-2's 50,257 outputs
/// do not give. So there it multiplies by a padded copy of the weight, and gives a view of the
/// result.
at::Tensor padded_linear(const at::Tensor& input, Parameter& weight, const Context& context);

/// By columns, each shard computes a block of the outputs from the whole input. By rows, each takes
/// a block of the inputs, and all get the whole output. One and then the other cost one all-reduce
/// in each direction.
enum class Parallel { none, columns, rows };

/// `linear`, where the parameters are this shard's blocks.
at::Tensor parallel_linear(Parallel parallel, const at::Tensor& input, Parameter& weight,
                           Parameter& bias, const Context& context,
                           WeightLayout layout = WeightLayout::outputs_by_inputs);

struct LinearSizes {
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
};

/// PyTorch's `nn.Linear`, with its names and initial distribution.
class Linear {
 public:
  Linear(State& state, const std::string& name, LinearSizes sizes,
         Parallel parallel = Parallel::none);
  at::Tensor operator()(const at::Tensor& input, Context& context) const;

 private:
  Parameter& weight_;
  Parameter& bias_;
  Parallel parallel_;
};

/// Zeroes each value with probability `rate` while training. A shard's block gets its part of the
/// mask that the whole would get.
at::Tensor dropout(const at::Tensor& input, double rate, Context& context,
                   std::optional<std::int64_t> sharded_axis = {});

}  // namespace troupe::models


#include "runtime/kernels/convolution.hpp"

#include <ATen/ops/conv2d.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "runtime/data/staging.hpp"
#include "runtime/models/backward_node.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::models {
namespace {

namespace autograd = torch::autograd;

/// Changes a gradient's type and layout back as it goes into its bucket: one pass, where autograd
/// would take three. Its visit to the parameter then tells the `Sync` of it.
class ConversionBackward : public autograd::Node {
 public:
  explicit ConversionBackward(Parameter& filters)
      : Node(autograd::collect_next_edges(filters.value)), filters_(filters) {}

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    if (gradients[0].defined() && filters_.gradient.defined()) filters_.add_gradient(gradients[0]);
    return autograd::variable_list(num_outputs());
  }

  Parameter& filters_;
};

at::Tensor with_channels_last(Parameter& filters, at::ScalarType type) {
  at::Tensor converted =
      filters.value.variable_data().to(type, /*non_blocking=*/false,
                                       /*copy=*/false, at::MemoryFormat::ChannelsLast);
  if (!autograd::compute_requires_grad(filters.value)) return converted;
  set_backward<ConversionBackward>(converted, filters);
  return converted;
}

/// Writes the filters' gradient straight into its bucket. It keeps no reordered copy of them, which
/// a partition would have no room for.
class ConvolutionBackward : public autograd::Node {
 public:
  ConvolutionBackward(const kernels::ConvolutionMethod& method, const at::Tensor& images,
                      Parameter& filters, std::int64_t stride)
      : Node(autograd::collect_next_edges(images, filters.value)),
        method_(method),
        images_(images, /*is_output=*/false),
        filters_(filters),
        stride_(stride) {}

  void release_variables() override { images_.reset_data(); }

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    if (!gradients[0].defined()) return autograd::variable_list(num_outputs());
    const kernels::ConvolutionOperands operands{images_.unpack(), filters_.value, stride_};
    const at::AutoDispatchBelowADInplaceOrView untracked;
    kernels::ConvolutionGradients results;
    if (should_compute_output(0)) results.images = at::zeros_like(operands.images);
    if (filters_.gradient.defined()) {
      if (filters_.begin_write()) results.filters_write = kernels::Write::add;
      results.filters = filters_.gradient;
    }
    method_.backward(operands, laid_out_for_convolution(gradients[0]), results);
    return {results.images, at::Tensor()};
  }

  const kernels::ConvolutionMethod& method_;
  autograd::SavedVariable images_;
  Parameter& filters_;
  std::int64_t stride_;
};

at::Tensor convolve_by(const kernels::ConvolutionMethod& method, const at::Tensor& images,
                       Parameter& filters, std::int64_t stride) {
  at::Tensor output;
  {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    output = method.forward({images, filters.value, stride});
  }
  if (!autograd::compute_requires_grad(images, filters.value)) return output;
  set_backward<ConvolutionBackward>(output, method, images, filters, stride);
  return output;
}

}  // namespace

at::Tensor convolve(const at::Tensor& images, Parameter& filters, std::int64_t stride) {
  const std::int64_t padding = filters.shape.back() / 2;
  const at::ScalarType type = product_type(images);
  if (data::takes_gpu_paths(images.device()))
    return at::conv2d(images, with_channels_last(filters, type), {}, stride, padding);
  const auto* method = kernels::method_for({images, filters.value, stride});
  return method && type == at::kFloat
             ? convolve_by(*method, laid_out_for_convolution(images), filters, stride)
             : at::conv2d(images, filters.value, {}, stride, padding);
}

}  // namespace troupe::models


#include <memory>

#include <ATen/ops/conv2d.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "runtime/data/staging.hpp"
#include "runtime/models/kernels.hpp"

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
  autograd::set_history(converted, std::shared_ptr<autograd::Node>(new ConversionBackward(filters),
                                                                   autograd::deleteNode));
  return converted;
}

}  // namespace

at::Tensor laid_out_for_convolution(const at::Tensor& images) {
  if (!data::takes_gpu_paths(images.device())) return images;
  return images.contiguous(at::MemoryFormat::ChannelsLast);
}

at::Tensor convolve(const at::Tensor& images, Parameter& filters, std::int64_t stride) {
  const at::Tensor values = data::takes_gpu_paths(images.device())
                                ? with_channels_last(filters, product_type(images))
                                : filters.value;
  return at::conv2d(images, values, {}, stride, values.size(-1) / 2);
}

}  // namespace troupe::models

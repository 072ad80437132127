#include "runtime/comm/tensors/differentiable.hpp"

#include <stdexcept>

#include <ATen/ops/cat.h>
#include <torch/csrc/autograd/custom_function.h>

#include "messages/text.hpp"
#include "runtime/comm/tensors/buffer.hpp"

namespace troupe::comm {
namespace {

using torch::autograd::AutogradContext;
using Operation = at::Tensor (*)(const at::Tensor&, Group&);

at::Tensor unchanged(const at::Tensor& input, Group&) { return input; }

at::Tensor summed(const at::Tensor& input, Group& group) {
  auto output = input.clone(at::MemoryFormat::Contiguous);
  group.all_reduce(buffer_of(output), Reduction::sum).order_before_compute();
  return output;
}

at::Tensor joined(const at::Tensor& input, Group& group) {
  if (input.dim() == 0) throw std::invalid_argument("concat: a scalar has no last axis");
  const auto block = input.contiguous();
  auto sizes = block.sizes().vec();
  sizes.insert(sizes.begin(), group.size());
  const auto blocks = block.new_empty(sizes);
  group.all_gather(buffer_of(block), buffer_of(blocks)).order_before_compute();
  return at::cat(blocks.unbind(), -1);
}

at::Tensor own_block(const at::Tensor& input, Group& group) {
  if (input.dim() == 0 || input.size(-1) % group.size() != 0) {
    throw std::invalid_argument(troupe::concat("split: the last axis of ", input.sizes(),
                                               " cannot be cut into ", group.size(), " blocks"));
  }
  const auto width = input.size(-1) / group.size();
  return input.narrow(-1, group.rank() * width, width).clone(at::MemoryFormat::Contiguous);
}

/// Lets autograd's context hold on to a group.
struct SavedGroup : torch::CustomClassHolder {
  explicit SavedGroup(Group& group) : group(group) {}
  Group& group;
};

/// The backward pass is itself one of these, so gradients of any order work.
template <Operation there, Operation back>
struct Paired : torch::autograd::Function<Paired<there, back>> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, Group* group) {
    context->saved_data["group"] =
        at::IValue::make_capsule(c10::make_intrusive<SavedGroup>(*group));
    return there(input, *group);
  }

  static std::vector<at::Tensor> backward(AutogradContext* context,
                                          const std::vector<at::Tensor>& gradients) {
    const auto saved = context->saved_data["group"].toCapsule();
    Group& group = static_cast<SavedGroup&>(*saved).group;
    return {Paired<back, there>::apply(gradients[0], &group), at::Tensor()};
  }
};

}  // namespace

at::Tensor identity(const at::Tensor& input, Group& group) {
  return Paired<unchanged, summed>::apply(input, &group);
}

at::Tensor all_reduce(const at::Tensor& input, Group& group) {
  return Paired<summed, unchanged>::apply(input, &group);
}

at::Tensor concat(const at::Tensor& input, Group& group) {
  return Paired<joined, own_block>::apply(input, &group);
}

at::Tensor split(const at::Tensor& input, Group& group) {
  return Paired<own_block, joined>::apply(input, &group);
}

}  // namespace troupe::comm

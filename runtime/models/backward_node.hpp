#pragma once

#include <memory>
#include <utility>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace troupe::models {

/// Makes a `Node` from the arguments, as the backward pass of `output`. Autograd's own deleter
/// frees a long graph without overflowing the stack.
template <class Node, class... Arguments>
void set_backward(const at::Tensor& output, Arguments&&... arguments) {
  torch::autograd::set_history(
      output, std::shared_ptr<torch::autograd::Node>(
                  new Node(std::forward<Arguments>(arguments)...), torch::autograd::deleteNode));
}

}  // namespace troupe::models

#include <utility>

#include <ATen/ops/embedding.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "runtime/models/backward_node.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::models {
namespace {

namespace autograd = torch::autograd;

/// The table gets no gradient through its edge, but autograd's visit tells the `Sync` of it.
class EmbeddingBackward : public autograd::Node {
 public:
  EmbeddingBackward(at::Tensor indices, Parameter& table)
      : Node(autograd::collect_next_edges(table.value)),
        indices_(std::move(indices)),
        table_(table) {}

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    if (gradients[0].defined() && table_.gradient.defined()) {
      if (!table_.begin_write()) table_.gradient.zero_();
      table_.gradient.index_add_(0, indices_.flatten(), gradients[0].flatten(0, -2));
    }
    return autograd::variable_list(num_outputs());
  }

  at::Tensor indices_;
  Parameter& table_;
};

}  // namespace

at::Tensor embed(const at::Tensor& indices, Parameter& table) {
  at::Tensor rows = at::embedding(table.value.detach(), indices);
  if (!autograd::compute_requires_grad(table.value)) return rows;
  rows = rows.variable_data();  // no longer a view, so it can have a history of its own
  set_backward<EmbeddingBackward>(rows, indices, table);
  return rows;
}

}  // namespace troupe::models

#include <algorithm>
#include <memory>
#include <utility>

#include <ATen/core/Reduction.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/nll_loss.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "runtime/models/kernels.hpp"

namespace troupe::models {
namespace {

namespace autograd = torch::autograd;

/// How many scores are float32 at a time. It fills a GPU.
constexpr std::int64_t scores_at_once = 1 << 25;

class CrossEntropyBackward : public autograd::Node {
 public:
  CrossEntropyBackward(const at::Tensor& scores, at::Tensor classes, at::Tensor losses)
      : Node(autograd::collect_next_edges(scores)),
        scores_(scores, /*is_output=*/false),
        classes_(std::move(classes)),
        losses_(std::move(losses)) {}

  void release_variables() override { scores_.reset_data(); }

 private:
  // The gradient is the probabilities, less 1 at the right class. There 16 bits would cancel to
  // nothing, so that entry comes from the loss.
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    if (!gradients[0].defined()) return autograd::variable_list(num_outputs());
    at::Tensor gradient = scores_.unpack().softmax(1);
    const auto as_column = [&](const at::Tensor& rows) {
      return rows.to(gradient.scalar_type()).unsqueeze(1);
    };
    gradient.scatter_(1, classes_.clamp_min(0).unsqueeze(1), as_column(losses_.neg().expm1()));
    return {gradient.mul_(as_column(gradients[0].mul(classes_.ne(ignored_class))))};
  }

  autograd::SavedVariable scores_;
  at::Tensor classes_;
  at::Tensor losses_;
};

}  // namespace

at::Tensor cross_entropy_by_row(const at::Tensor& scores, const at::Tensor& classes) {
  const std::int64_t rows = std::max<std::int64_t>(1, scores_at_once / scores.size(1));
  std::vector<at::Tensor> parts = scores.detach().split(rows);
  const std::vector<at::Tensor> wanted = classes.split(rows);
  for (std::size_t part = 0; part < parts.size(); ++part) {
    parts[part] = at::nll_loss(parts[part].log_softmax(1, at::kFloat), wanted.at(part), {},
                               at::Reduction::None, ignored_class);
  }
  at::Tensor losses = at::cat(parts);
  if (!autograd::compute_requires_grad(scores)) return losses;
  auto* node = new CrossEntropyBackward(scores, classes, losses.detach());
  autograd::set_history(losses, std::shared_ptr<autograd::Node>(node, autograd::deleteNode));
  return losses;
}

}  // namespace troupe::models

#include <algorithm>
#include <utility>

#include <ATen/core/Reduction.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/nll_loss.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "runtime/comm/tensors/differentiable.hpp"
#include "runtime/models/backward_node.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::models {
namespace {

namespace autograd = torch::autograd;

/// How many scores are float32 at a time. It fills a GPU.
constexpr std::int64_t scores_at_once = 1 << 25;

/// What each row's gradient needs besides its scores.
struct Rows {
  at::Tensor classes;  ///< within this shard's block
  at::Tensor counts;   ///< whether its class is not ignored
  at::Tensor losses;
  // With shards.
  at::Tensor is_own;     ///< whether the block has its class
  at::Tensor is_masked;  ///< whether all the block's scores are minus infinity
  at::Tensor share;      ///< the probability of the whole block
};

class CrossEntropyBackward : public autograd::Node {
 public:
  CrossEntropyBackward(const at::Tensor& scores, Rows rows)
      : Node(autograd::collect_next_edges(scores)),
        scores_(scores, /*is_output=*/false),
        rows_(std::move(rows)) {}

  void release_variables() override { scores_.reset_data(); }

 private:
  // The gradient is the probabilities, less 1 at the right class. There 16 bits would cancel to
  // nothing, so that entry comes from the loss.
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    if (!gradients[0].defined()) return autograd::variable_list(num_outputs());
    at::Tensor gradient = scores_.unpack().softmax(1);
    if (rows_.is_masked.defined()) gradient.masked_fill_(rows_.is_masked.unsqueeze(1), 0);
    const auto as_column = [&](const at::Tensor& rows) {
      return rows.to(gradient.scalar_type()).unsqueeze(1);
    };
    const at::Tensor weights = gradients[0].mul(rows_.counts);
    const at::Tensor places = rows_.classes.unsqueeze(1);
    gradient.mul_(as_column(rows_.share.defined() ? weights.mul(rows_.share) : weights));
    at::Tensor at_class = as_column(rows_.losses.neg().expm1().mul(weights));
    if (rows_.is_own.defined())
      at_class = at_class.where(rows_.is_own.unsqueeze(1), gradient.gather(1, places));
    return {gradient.scatter_(1, places, at_class)};
  }

  autograd::SavedVariable scores_;
  Rows rows_;
};

/// As if there were no other shards' classes.
at::Tensor own_losses(const at::Tensor& scores, const at::Tensor& classes) {
  const std::int64_t rows = std::max<std::int64_t>(1, scores_at_once / scores.size(1));
  std::vector<at::Tensor> parts = scores.split(rows);
  const std::vector<at::Tensor> wanted = classes.split(rows);
  for (std::size_t part = 0; part < parts.size(); ++part) {
    parts[part] = at::nll_loss(parts[part].log_softmax(1, at::kFloat), wanted.at(part), {},
                               at::Reduction::None);
  }
  return at::cat(parts);
}

void measure_over_shards(const at::Tensor& scores, Rows& rows, comm::Group& shards) {
  rows.is_own = rows.classes.ge(0).logical_and(rows.classes.lt(scores.size(1)));
  rows.classes = rows.classes.clamp(0, scores.size(1) - 1);
  // The loss of the largest score tells the logarithm of the block's sum, unless all are masked.
  const auto [largest, place] = scores.max(1);
  rows.is_masked = largest.isneginf();
  const at::Tensor log_sum =
      own_losses(scores, place).masked_fill_(rows.is_masked, 0).add_(largest);
  const at::Tensor picked = scores.gather(1, rows.classes.unsqueeze(1)).squeeze(1).to(at::kFloat);
  const at::Tensor all = comm::concat(
      at::stack({log_sum, picked.where(rows.is_own, 0), rows.is_own.to(at::kFloat)}).unsqueeze(2),
      shards);
  at::_assert_async(all[2].sum(1).eq(1).all(), "a target is not one of the model's classes");
  const at::Tensor whole_log_sum = all[0].logsumexp(1);
  rows.share = log_sum.sub(whole_log_sum).exp();
  rows.losses = whole_log_sum.sub(all[1].sum(1));
}

}  // namespace

at::Tensor cross_entropy_by_row(const at::Tensor& scores, const at::Tensor& classes,
                                comm::Group* shards, std::int64_t first_class) {
  const at::Tensor counts = classes.ne(ignored_class);
  Rows rows{classes.where(counts, 0).sub(first_class), counts};
  if (shards) {
    measure_over_shards(scores.detach(), rows, *shards);
  } else {
    rows.losses = own_losses(scores.detach(), rows.classes);
  }
  at::Tensor losses = rows.losses.where(counts, 0);
  if (!autograd::compute_requires_grad(scores)) return losses;
  set_backward<CrossEntropyBackward>(losses, scores, std::move(rows));
  return losses;
}

}  // namespace troupe::models

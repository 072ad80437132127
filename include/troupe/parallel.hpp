#pragma once

// Tensor parallelism: modules of which each of `cluster.shards` workers holds a block. See
// docs/parallelism.md. Anywhere else, as in a plain LibTorch program, they are whole.

#include <cmath>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/randn.h>
#include <torch/nn/module.h>
#include <troupe/sharding.hpp>

namespace troupe {

/// The workers that share a layer. All make the same calls in the same order. Autograd sees through
/// each call. As it stands here, it is one worker alone.
class Shards {
 public:
  virtual ~Shards() = default;

  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }

  /// A tensor that all have alike, on its way into work that each does a block of. Its gradient is
  /// summed over the shards.
  virtual at::Tensor share(const at::Tensor& whole) const { return whole; }
  /// Of all shards' tensors.
  virtual at::Tensor sum(const at::Tensor& part) const { return part; }
  /// All shards' blocks, joined on the last axis.
  virtual at::Tensor gather(const at::Tensor& block) const { return block; }
  /// This shard's block of the last axis, which the shards must divide.
  virtual at::Tensor split(const at::Tensor& whole) const { return whole; }
  /// The loss of each row, and 0 where its class is -100. `block` is rows by this shard's classes,
  /// which start at `first_class`. No shard gets the others' scores.
  virtual at::Tensor cross_entropy(const at::Tensor& block, const at::Tensor& classes,
                                   std::int64_t /*first_class*/) const {
    return at::cross_entropy_loss(block, classes, {}, at::Reduction::None);
  }
};

/// The base of a module that has sharded parameters, or that talks to the other shards. It may be a
/// layer of the model, or lie anywhere within one.
class ShardedModule : public torch::nn::Module {
 public:
  /// By the parameter's own name.
  const std::map<std::string, Sharding>& shardings() const { return shardings_; }
  /// Troupe calls this before the first pass.
  void set_shards(const Shards& shards) { shards_ = &shards; }

 protected:
  /// `whole` has the initial values. In `forward` the result is this shard's block of them.
  at::Tensor register_sharded(const std::string& name, const at::Tensor& whole, Sharding sharding) {
    if (sharding.axis < 0) sharding.axis += whole.dim();
    if (sharding.axis < 0 || sharding.axis >= whole.dim())
      throw std::invalid_argument("'" + name +
                                  "' does not have the axis that it is to be sharded by");
    if (sharding.sections < 1 || whole.size(sharding.axis) % sharding.sections != 0) {
      throw std::invalid_argument("'" + name + "' cannot be cut into " +
                                  std::to_string(sharding.sections) + " equal sections");
    }
    shardings_[name] = sharding;
    return register_parameter(name, whole);
  }

  /// For `forward`.
  const Shards& shards() const {
    static const Shards alone;
    return shards_ ? *shards_ : alone;
  }

  /// As `torch::nn::Linear` draws them.
  static at::Tensor linear_values(at::IntArrayRef shape, std::int64_t inputs) {
    const double bound = 1 / std::sqrt(static_cast<double>(inputs));
    return at::empty(shape).uniform_(-bound, bound);
  }

 private:
  std::map<std::string, Sharding> shardings_;
  const Shards* shards_ = nullptr;
};

/// A linear layer from the whole input to this shard's block of the outputs, or of each of their
/// `sections`.
struct ColumnParallelLinear : ShardedModule {
  at::Tensor weight;
  at::Tensor bias;

  ColumnParallelLinear(std::int64_t inputs, std::int64_t outputs, std::int64_t sections = 1)
      : weight(register_sharded("weight", linear_values({outputs, inputs}, inputs), {0, sections})),
        bias(register_sharded("bias", linear_values({outputs}, inputs), {0, sections})) {}

  at::Tensor forward(const at::Tensor& whole) const {
    return at::linear(shards().share(whole), weight, bias);
  }
};

/// A linear layer from this shard's block of the inputs to the whole output.
struct RowParallelLinear : ShardedModule {
  at::Tensor weight;
  at::Tensor bias;

  RowParallelLinear(std::int64_t inputs, std::int64_t outputs)
      : weight(register_sharded("weight", linear_values({outputs, inputs}, inputs), {.axis = 1})),
        bias(register_parameter("bias", linear_values({outputs}, inputs))) {}

  at::Tensor forward(const at::Tensor& block) const {
    return shards().sum(at::linear(block, weight)) + bias;
  }
};

/// A table of which each shard holds some of the rows. The shards need not divide them.
class ParallelEmbedding : public ShardedModule {
 public:
  at::Tensor weight;

  ParallelEmbedding(std::int64_t rows, std::int64_t width)
      : weight(register_sharded("weight", at::randn({rows, width}), {.is_padded = true})),
        rows_(rows) {}

  /// The whole rows.
  at::Tensor forward(const at::Tensor& indices) const {
    const at::Tensor places = indices - first_row();
    // An index that no shard has stays out of range, so that it is refused.
    const at::Tensor own =
        places.clamp(0, weight.size(0) - 1).where(indices.ge(0) & indices.lt(rows_), -1);
    return shards().sum(at::embedding(weight, own) * own.eq(places).unsqueeze(-1));
  }

  /// The table as a language model's head: a score for each row.
  at::Tensor scores(const at::Tensor& states) const {
    return shards().gather(own_scores(states)).slice(-1, 0, rows_);
  }

  /// The cross-entropy of those scores for each class given, without gathering them.
  at::Tensor losses(const at::Tensor& states, const at::Tensor& classes) const {
    const at::Tensor block = own_scores(states).flatten(0, -2).slice(1, 0, rows_ - first_row());
    return shards().cross_entropy(block, classes.flatten(), first_row()).view(classes.sizes());
  }

 private:
  std::int64_t first_row() const { return shards().rank() * weight.size(0); }
  at::Tensor own_scores(const at::Tensor& states) const {
    return at::linear(shards().share(states), weight);
  }

  std::int64_t rows_;
};

}  // namespace troupe

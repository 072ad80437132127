#include "runtime/models/gpt2/layers.hpp"

#include <cmath>
#include <limits>

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/models/kernels.hpp"
#include "runtime/models/keyed_draws.hpp"
#include "runtime/models/linear.hpp"

namespace troupe::models::gpt2 {
namespace {

/// The embedding and the head both declare it, which ties them.
Variable token_table(const Config& config) {
  return {"transformer.wte.weight", {config.vocabulary, config.width}, normal(config.deviation)};
}

/// Each block adds to the residual stream twice, and together they should add what one would.
double residual_deviation(const Config& config) {
  return config.deviation / std::sqrt(2 * config.layers);
}

at::Tensor activate(const at::Tensor& input, Activation activation) {
  if (activation == Activation::relu) return input.relu();
  return at::gelu(input, activation == Activation::tanh_gelu ? "tanh" : "none");
}

at::Tensor attention_with_dropout(const at::Tensor& queries, const at::Tensor& keys,
                                  const at::Tensor& values, double rate, Context& context) {
  if (data::takes_gpu_paths(queries.device())) {
    // The fused kernel takes no generator. The block's other masks come from the key itself.
    const KeyedDraws draws(~context.key, queries.device());
    return at::scaled_dot_product_attention(queries, keys, values, {}, rate, /*is_causal=*/true);
  }
  // A CPU's fused kernel has no dropout.
  const std::int64_t length = queries.size(-2);
  const at::Tensor future =
      at::full({length, length}, -std::numeric_limits<float>::infinity(), queries.options())
          .triu(1);
  const at::Tensor scores = (queries / std::sqrt(queries.size(-1))).matmul(keys.mT()) + future;
  return dropout(scores.softmax(-1, at::kFloat), rate, context).matmul(values);
}

}  // namespace

Norm::Norm(State& state, const std::string& name, const Config& config)
    : scale_(state.parameter({name + ".weight", {config.width}, constant(1)})),
      shift_(state.parameter({name + ".bias", {config.width}, constant(0)})),
      epsilon_(config.norm_epsilon) {}

at::Tensor Norm::operator()(const at::Tensor& input) const {
  return at::layer_norm(input, scale_.shape, scale_.value, shift_.value, epsilon_);
}

Projection::Projection(State& state, const std::string& name, const Shape& shape, double deviation)
    : weight_(state.parameter({name + ".weight", shape, normal(deviation)})),
      bias_(state.parameter({name + ".bias", {shape.back()}, constant(0)})) {}

at::Tensor Projection::operator()(const at::Tensor& input, const Context& context) const {
  return linear(input, weight_, &bias_, context, WeightLayout::inputs_by_outputs);
}

Embedding::Embedding(State& state, const Config& config)
    : tokens_(state.parameter(token_table(config))),
      positions_(state.parameter(
          {"transformer.wpe.weight", {config.positions, config.width}, normal(config.deviation)})),
      dropout_(config.dropout) {}

at::Tensor Embedding::operator()(const at::Tensor& tokens, std::int64_t first_position) const {
  const at::Tensor places =
      at::arange(first_position, first_position + tokens.size(1), tokens.options());
  return embed(tokens, tokens_) + embed(places, positions_);
}

at::Tensor Embedding::transform(const at::Tensor& input, Context& context) {
  return dropout((*this)(input.to(at::kLong), 0), dropout_, context);
}

Block::Block(State& state, const Config& config, std::int64_t index)
    : Block(state, config, concat("transformer.h.", index)) {}

Block::Block(State& state, const Config& config, const std::string& name)
    : config_(config),
      attention_norm_(state, name + ".ln_1", config),
      attention_in_(state, name + ".attn.c_attn", {config.width, 3 * config.width},
                    config.deviation),
      attention_out_(state, name + ".attn.c_proj", {config.width, config.width},
                     residual_deviation(config)),
      mlp_norm_(state, name + ".ln_2", config),
      mlp_in_(state, name + ".mlp.c_fc", {config.width, config.inner_width}, config.deviation),
      mlp_out_(state, name + ".mlp.c_proj", {config.inner_width, config.width},
               residual_deviation(config)) {}

at::Tensor Block::operator()(const at::Tensor& input, Context& context, Past* past) const {
  const at::Tensor attended = attend(attention_norm_(input), context, past);
  const at::Tensor stream = input + dropout(attended, config_.dropout, context);
  const at::Tensor inner = activate(mlp_in_(mlp_norm_(stream), context), config_.activation);
  return stream + dropout(mlp_out_(inner, context), config_.dropout, context);
}

at::Tensor Block::transform(const at::Tensor& input, Context& context) {
  return (*this)(input, context, nullptr);
}

at::Tensor Block::attend(const at::Tensor& input, Context& context, Past* past) const {
  const std::vector<at::Tensor> parts = attention_in_(input, context).chunk(3, -1);
  const auto by_head = [&](const at::Tensor& part) {
    return part.unflatten(-1, {config_.heads, -1}).transpose(1, 2);
  };
  const at::Tensor queries = by_head(parts[0]);
  at::Tensor keys = by_head(parts[1]);
  at::Tensor values = by_head(parts[2]);

  const bool continues = past && past->keys.defined();
  if (continues) {
    keys = at::cat({past->keys, keys}, 2);
    values = at::cat({past->values, values}, 2);
  }
  if (past) *past = {keys, values};

  const at::Tensor mixed =
      context.training && config_.dropout > 0
          ? attention_with_dropout(queries, keys, values, config_.dropout, context)
          : at::scaled_dot_product_attention(queries, keys, values, {}, 0,
                                             /*is_causal=*/!continues);
  return attention_out_(mixed.transpose(1, 2).flatten(2), context);
}

Head::Head(State& state, const Config& config)
    : norm_(state, "transformer.ln_f", config), tokens_(state.parameter(token_table(config))) {}

at::Tensor Head::operator()(const at::Tensor& input, const Context& context) const {
  return padded_linear(norm_(input), tokens_, context);
}

at::Tensor Head::transform(const at::Tensor& input, Context& context) {
  return (*this)(input, context);
}

}  // namespace troupe::models::gpt2

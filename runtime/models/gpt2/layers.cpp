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
#include "runtime/comm/tensors/differentiable.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/models/keyed_draws.hpp"
#include "runtime/models/loss.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::models::gpt2 {
namespace {

/// The embedding and the head both declare it, which ties them.
Variable token_table(const Config& config) {
  return {.name = "transformer.wte.weight",
          .shape = {config.vocabulary, config.width},
          .initializer = normal(config.deviation),
          .sharding = Sharding{.is_padded = true}};
}

std::int64_t first_token_of(const Parameter& table, const comm::Group& shards) {
  return shards.rank() * table.value.size(0);
}

at::Tensor look_up(const at::Tensor& tokens, Parameter& table, comm::Group* shards) {
  if (!shards) return embed(tokens, table);
  const at::Tensor rows = tokens - first_token_of(table, *shards);
  // A token that no shard has stays out of range, so that it is refused.
  const at::Tensor is_known = tokens.ge(0).logical_and(tokens.lt(table.shape.front()));
  const at::Tensor own = rows.clamp(0, table.value.size(0) - 1).where(is_known, -1);
  return comm::all_reduce(embed(own, table) * own.eq(rows).unsqueeze(-1), *shards);
}

constexpr Sharding by_inputs{.axis = 0};
constexpr Sharding by_outputs{.axis = 1};
constexpr Sharding by_heads{.axis = 1, .sections = 3};

Variable projection_bias(const std::string& name, std::int64_t outputs, Sharding of_weight) {
  Variable bias{name + ".bias", {outputs}, constant(0)};
  if (of_weight != by_inputs) bias.sharding = {.sections = of_weight.sections};
  return bias;
}

/// Each block adds to the residual stream twice, and together they should add what one would.
double residual_deviation(const Config& config) {
  return config.deviation / std::sqrt(2 * config.layers);
}

at::Tensor activate(const at::Tensor& input, Activation activation) {
  if (activation == Activation::relu) return input.relu();
  return activation == Activation::tanh_gelu ? tanh_gelu(input) : at::gelu(input);
}

at::Tensor attention_with_dropout(const at::Tensor& queries, const at::Tensor& keys,
                                  const at::Tensor& values, double rate, Context& context) {
  if (data::takes_gpu_paths(queries.device())) {
    // The fused kernel takes no generator. The block's other masks come from the key itself.
    const KeyedDraws draws(~context.key + (context.shards ? context.shards->rank() : 0),
                           queries.device());
    return at::scaled_dot_product_attention(queries, keys, values, {}, rate, /*is_causal=*/true);
  }
  // A CPU's fused kernel has no dropout.
  const std::int64_t length = queries.size(-2);
  const at::Tensor future =
      at::full({length, length}, -std::numeric_limits<float>::infinity(), queries.options())
          .triu(1);
  const at::Tensor scores = (queries / std::sqrt(queries.size(-1))).matmul(keys.mT()) + future;
  return dropout(scores.softmax(-1, at::kFloat), rate, context, /*sharded_axis=*/1).matmul(values);
}

}  // namespace

Norm::Norm(State& state, const std::string& name, const Config& config)
    : scale_(state.parameter({name + ".weight", {config.width}, constant(1)})),
      shift_(state.parameter({name + ".bias", {config.width}, constant(0)})),
      epsilon_(config.norm_epsilon) {}

at::Tensor Norm::operator()(const at::Tensor& input) const {
  return at::layer_norm(input, scale_.shape, scale_.value, shift_.value, epsilon_);
}

Projection::Projection(State& state, const std::string& name, const Shape& shape, double deviation,
                       Sharding sharding)
    : weight_(state.parameter({name + ".weight", shape, normal(deviation), at::kFloat, sharding})),
      bias_(state.parameter(projection_bias(name, shape.back(), sharding))),
      parallel_(sharding == by_inputs ? Parallel::rows : Parallel::columns) {}

at::Tensor Projection::operator()(const at::Tensor& input, const Context& context) const {
  return parallel_linear(parallel_, input, weight_, bias_, context,
                         WeightLayout::inputs_by_outputs);
}

Embedding::Embedding(State& state, const Config& config)
    : tokens_(state.parameter(token_table(config))),
      positions_(state.parameter(
          {"transformer.wpe.weight", {config.positions, config.width}, normal(config.deviation)})),
      dropout_(config.dropout) {}

at::Tensor Embedding::operator()(const at::Tensor& tokens, std::int64_t first_position,
                                 const Context& context) const {
  const at::Tensor places =
      at::arange(first_position, first_position + tokens.size(1), tokens.options());
  return look_up(tokens, tokens_, context.shards) + embed(places, positions_);
}

at::Tensor Embedding::transform(const at::Tensor& input, Context& context) {
  return dropout((*this)(input.to(at::kLong), 0, context), dropout_, context);
}

Block::Block(State& state, const Config& config, std::int64_t index)
    : Block(state, config, concat("transformer.h.", index)) {}

Block::Block(State& state, const Config& config, const std::string& name)
    : config_(config),
      attention_norm_(state, name + ".ln_1", config),
      attention_in_(state, name + ".attn.c_attn", {config.width, 3 * config.width},
                    config.deviation, by_heads),
      attention_out_(state, name + ".attn.c_proj", {config.width, config.width},
                     residual_deviation(config), by_inputs),
      mlp_norm_(state, name + ".ln_2", config),
      mlp_in_(state, name + ".mlp.c_fc", {config.width, config.inner_width}, config.deviation,
              by_outputs),
      mlp_out_(state, name + ".mlp.c_proj", {config.inner_width, config.width},
               residual_deviation(config), by_inputs) {}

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
    return part.unflatten(-1, {-1, config_.width / config_.heads}).transpose(1, 2);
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
  const at::Tensor states = norm_(input);
  return padded_linear(context.shards ? comm::identity(states, *context.shards) : states, tokens_,
                       context);
}

NamedTensors Head::forward(const NamedTensors& inputs, Context& context) {
  const at::Tensor scores = (*this)(inputs.begin()->second, context);
  if (!context.shards) return {{"output", scores}};
  const std::int64_t vocabulary = tokens_.shape.front();
  if (!context.classes.defined())
    return {{"output", comm::concat(scores, *context.shards).slice(-1, 0, vocabulary)}};
  const std::int64_t first = first_token_of(tokens_, *context.shards);
  return {{row_losses, cross_entropy_by_row(scores.flatten(0, -2).slice(1, 0, vocabulary - first),
                                            context.classes, context.shards, first)}};
}

}  // namespace troupe::models::gpt2

#pragma once

// GPT-2's layers, with the names and shapes that `transformers` gives their parameters.

#include <string>

#include "runtime/models/gpt2/config.hpp"
#include "runtime/models/linear.hpp"
#include "runtime/models/model.hpp"

namespace troupe::models::gpt2 {

class Norm {
 public:
  Norm(State& state, const std::string& name, const Config& config);
  at::Tensor operator()(const at::Tensor& input) const;

 private:
  Parameter& scale_;
  Parameter& shift_;
  double epsilon_;
};

/// A linear layer whose weight is inputs by outputs, which `transformers` calls Conv1D.
/// Shards divide its outputs or its inputs, as `sharding` says.
class Projection {
 public:
  Projection(State& state, const std::string& name, const Shape& shape, double deviation,
             Sharding sharding);
  at::Tensor operator()(const at::Tensor& input, const Context& context) const;

 private:
  Parameter& weight_;
  Parameter& bias_;
  Parallel parallel_;
};

/// From tokens, samples by positions, to their vectors. Shards divide the vocabulary.
class Embedding : public SimpleLayer {
 public:
  Embedding(State& state, const Config& config);
  at::Tensor operator()(const at::Tensor& tokens, std::int64_t first_position,
                        const Context& context) const;

 private:
  at::Tensor transform(const at::Tensor& input, Context& context) override;

  Parameter& tokens_;
  Parameter& positions_;
  double dropout_;
};

/// What a block remembers of the tokens so far, while text is generated.
struct Past {
  at::Tensor keys;
  at::Tensor values;
};

/// Shards divide the heads, and the MLP's inner width.
class Block : public SimpleLayer {
 public:
  Block(State& state, const Config& config, std::int64_t index);
  /// Adds to `past` unless that is null. Once it holds something, `input` is a single position.
  at::Tensor operator()(const at::Tensor& input, Context& context, Past* past) const;

 private:
  Block(State& state, const Config& config, const std::string& name);

  at::Tensor transform(const at::Tensor& input, Context& context) override;
  at::Tensor attend(const at::Tensor& input, Context& context, Past* past) const;

  Config config_;
  Norm attention_norm_;
  Projection attention_in_;
  Projection attention_out_;
  Norm mlp_norm_;
  Projection mlp_in_;
  Projection mlp_out_;
};

/// From vectors to a score for each token, through the embedding's own table. In training, shards
/// each keep the scores of their own tokens, and give only the losses.
class Head : public Layer {
 public:
  Head(State& state, const Config& config);
  at::Tensor operator()(const at::Tensor& input, const Context& context) const;

 private:
  NamedTensors forward(const NamedTensors& inputs, Context& context) override;

  Norm norm_;
  Parameter& tokens_;
};

}  // namespace troupe::models::gpt2

#include "runtime/models/gpt2/sample.hpp"

#include <algorithm>
#include <deque>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/tensor.h>
#include <c10/core/GradMode.h>

#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/data/text/utf8.hpp"
#include "runtime/models/gpt2/layers.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::models::gpt2 {
namespace {

using data::Token;

/// Runs a saved model over a growing text, each token only once. The weights stay in their file.
class Predictor {
 public:
  explicit Predictor(const job::Path& model_file)
      : config_(read_config(model_file.parent_path())),
        embedding_(state_, config_),
        head_(state_, config_),
        pasts_(config_.layers) {
    for (std::int64_t index = 0; index < config_.layers; ++index) {
      blocks_.emplace_back(state_, config_, index);
    }
    const checkpoint::TensorMap stored = checkpoint::read_tensors(model_file);
    for (Variable* variable : state_.variables()) variable->value = stored.at(variable->name);
  }

  /// The scores of what follows `text`, which is one token longer than at the last call.
  at::Tensor scores_after(std::span<const Token> text) {
    std::int64_t unseen = seen_ == 0 ? std::min(std::ssize(text), config_.positions) : 1;
    if (seen_ == config_.positions) {
      // Positions are absolute, so the past cannot slide. Half a context leaves room to go on.
      std::ranges::fill(pasts_, Past{});
      seen_ = 0;
      unseen = (config_.positions + 1) / 2;
    }
    const at::ArrayRef<Token> tokens(text.last(unseen).data(), unseen);
    Context context;
    at::Tensor stream = embedding_(at::tensor(tokens).unsqueeze(0), seen_, context);
    seen_ += unseen;
    for (std::size_t index = 0; index < blocks_.size(); ++index) {
      stream = blocks_[index](stream, context, &pasts_[index]);
    }
    return head_(stream.select(1, -1), context)[0];
  }

 private:
  Config config_;
  State state_;
  Embedding embedding_;
  std::deque<Block> blocks_;
  Head head_;
  std::vector<Past> pasts_;
  std::int64_t seen_ = 0;
};

Token draw(const at::Tensor& scores, double temperature, const at::Generator& generator) {
  if (temperature == 0) return scores.argmax().item<Token>();
  const at::Tensor chances = ((scores - scores.max()).to(at::kDouble) / temperature).softmax(0);
  return chances.multinomial(1, /*replacement=*/true, generator).item<Token>();
}

/// With no prompt, the model starts a document, or else a line.
Token opening_token(const data::Tokenizer& tokenizer) {
  if (const auto boundary = tokenizer.end_of_text()) return *boundary;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (tokenizer.decode(token) == "\n") return token;
  }
  return 0;
}

}  // namespace

std::optional<std::string> write_sample(const job::Job& job, const job::Path& model_file) {
  const auto tokenizer = data::read_tokenizer(model_file.parent_path());
  if (!tokenizer) return std::nullopt;
  std::string text = job.sample.prompt;
  std::vector<Token> tokens = tokenizer->encode(text);
  if (tokens.empty()) tokens.push_back(opening_token(*tokenizer));

  const c10::NoGradGuard no_gradients;
  Predictor predictor(model_file);
  const at::Generator generator =
      at::detail::createCPUGenerator(plan::parameter_key(job.seed, "sample"));
  for (std::int64_t count = 0; count < job.sample.length; ++count) {
    // A model's table may be padded beyond the tokens that there are.
    const at::Tensor scores = predictor.scores_after(tokens).narrow(0, 0, tokenizer->size());
    tokens.push_back(draw(scores, job.sample.temperature, generator));
    if (tokens.back() == tokenizer->end_of_text()) break;
    text += tokenizer->decode(tokens.back());
  }
  return data::repaired(text);
}

}  // namespace troupe::models::gpt2

#include "messages/text.hpp"
#include "runtime/models/built_in.hpp"
#include "runtime/models/gpt2/layers.hpp"

namespace troupe::models {
namespace {

/// Text fits by construction. Other data may hold anything.
void check_tokens(const data::Field& input, const gpt2::Config& config) {
  if (input.shape.size() != 1 || !at::isIntegralType(input.type, /*includeBool=*/false) ||
      input.shape.front() > config.positions) {
    throw InputError(concat(input.origin, ": a sample is ", input.type, " of shape [",
                            join(input.shape), "], but gpt2 needs a row of at most ",
                            counted(config.positions, "token id")));
  }
  if (!input.stored.defined()) return;
  for (const at::Tensor& run : input.stored.flatten().split(1 << 20)) {
    const at::Tensor tokens = run.to(at::kLong);
    const at::Tensor wrong =
        tokens.masked_select(tokens.ne(tokens.clamp(0, config.vocabulary - 1)));
    if (wrong.numel() == 0) continue;
    throw InputError(concat(input.origin, ": holds the token ", wrong[0].item<std::int64_t>(),
                            ", but the vocabulary runs from 0 to ", config.vocabulary - 1));
  }
}

}  // namespace

Model make_gpt2(const job::Job& job, const data::IndexedSource& train) {
  const data::Field& input = train.field("input");
  const gpt2::Config config = gpt2::config_of(job, input.vocabulary);
  if (config.heads % job.cluster.shards != 0) {
    throw job.error_at("cluster.shards",
                       concat("must divide the model's ", counted(config.heads, "head"), ", which ",
                              job.cluster.shards, " does not"));
  }

  Model model{.pretrained = gpt2::pretrained_weights_of(job), .variable_of = gpt2::variable_of};
  model.check = [config](const data::IndexedSource& source) {
    check_tokens(source.field("input"), config);
  };
  model.layers.push_back(recipe<gpt2::Embedding>("embedding", config));
  for (std::int64_t index = 0; index < config.layers; ++index) {
    model.layers.push_back(recipe<gpt2::Block>(concat("h.", index), config, index));
  }
  model.layers.push_back(recipe<gpt2::Head>("head", config));
  return model;
}

}  // namespace troupe::models

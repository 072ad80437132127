#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/data/text/tokenizer.hpp"
#include "runtime/job/job.hpp"

namespace troupe::models::gpt2 {

enum class Activation { tanh_gelu, gelu, relu };

struct Config {
  std::int64_t vocabulary = 0;
  std::int64_t positions = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t width = 0;
  std::int64_t inner_width = 0;
  Activation activation = Activation::tanh_gelu;
  double norm_epsilon = 1e-5;
  double deviation = 0.02;  ///< of the initial weights
  double dropout = 0;
};

/// From a Hugging Face folder. Throws `InputError` for an option that is not supported.
Config read_config(const job::Path& folder);

/// From the job's sizes or its `model.path`. `data_vocabulary` is 0 if the data does not tell.
/// Throws `InputError`.
Config config_of(const job::Job& job, std::int64_t data_vocabulary);

/// The weights in the job's `model.path`, or none if it starts from others. Throws `InputError`.
job::Path pretrained_weights_of(const job::Job& job);

/// The variable that a tensor in one of `transformers`' files is for, if any.
std::optional<std::string> variable_of(const std::string& stored_name);

/// What `transformers` and a later job need beside the weights: config.json and the tokenizer.
data::FileSet companions_of(const job::Job& job);

}  // namespace troupe::models::gpt2

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe::job {

enum class Normalize { standard, data_norm, none };

struct Model {
  std::string kind;
  std::filesystem::path plugin;
  std::filesystem::path init;
  std::vector<std::string> reinit;
  std::vector<std::string> freeze;
  std::string options;  ///< TOML, for the user's own code

  double dropout = 0;                 ///< mlp, gpt2 and wide_deep
  std::optional<std::int64_t> width;  ///< resnet and gpt2

  // mlp
  std::vector<std::int64_t> sizes;

  // resnet
  std::int64_t depth = 18;
  std::optional<std::int64_t> channels;  ///< default: the data's
  std::optional<std::int64_t> classes;   ///< default: as many as the training targets need

  // gpt2. With a `path`, its configuration gives the sizes that are left out.
  std::filesystem::path path;
  std::optional<std::int64_t> layers;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> context;     ///< the tokens in a sample, for any model of text
  std::optional<std::int64_t> vocabulary;  ///< default: the data's

  // wide_deep
  std::int64_t embedding = 8;
  std::vector<std::int64_t> hidden = {64, 32};
  Normalize normalize = Normalize::standard;
  double norm_decay = 0.9999999;
  double norm_eps = 1e-4;
  std::optional<double> norm_scale;
};

/// The text that a language model writes once it is trained.
struct Sample {
  std::string prompt;
  std::int64_t length = 100;  ///< in tokens
  double temperature = 0.8;
};

}  // namespace troupe::job

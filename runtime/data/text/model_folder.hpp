#pragma once

#include <optional>

#include "runtime/data/text/json_file.hpp"
#include "runtime/job/job.hpp"

namespace troupe::data {

/// The config.json of a Hugging Face folder, with the two sizes that the data must fit.
struct ModelFolder {
  // What a configuration leaves out is as in the smallest published GPT-2.
  explicit ModelFolder(const job::Path& folder)
      : config(folder / "config.json"),
        vocabulary(config.size("vocab_size", 50'257, 10'000'000)),
        positions(config.size(key_of("n_positions", "max_position_embeddings"), 1024, 10'000'000)) {
    config.expect("model_type", "gpt2");
  }

  /// Of GPT-2's own name for a size and the one that all models share, that which counts.
  const char* key_of(const char* own, const char* common) const {
    return config[common].is_null() ? own : common;
  }

  JsonFile config;
  std::int64_t vocabulary;
  std::int64_t positions;
};

/// The folder that `model.path` names, if it is given. Throws `InputError`.
inline std::optional<ModelFolder> model_folder_of(const job::Job& job) {
  const job::Path& folder = job.model.path;
  if (folder.empty() || job.model.kind != "gpt2") return std::nullopt;
  if (std::error_code ignored; !std::filesystem::is_directory(folder, ignored)) {
    throw job.error_at("model.path",
                       concat(printable(folder.string()),
                              " is not a folder; it must be one with config.json and "
                              "model.safetensors, as `hf download NAME --local-dir FOLDER` makes"));
  }
  return ModelFolder(folder);
}

}  // namespace troupe::data

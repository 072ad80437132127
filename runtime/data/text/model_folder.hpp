#pragma once

#include <optional>

#include "runtime/data/text/json_file.hpp"
#include "runtime/job/job.hpp"

namespace troupe::data {

/// The config.json of a Hugging Face folder, with the two sizes that the data must fit.
struct ModelFolder {
  explicit ModelFolder(const job::Path& folder);

  /// Of GPT-2's own name for a size and the one that all models share, that which counts.
  const char* key_of(const char* own, const char* common) const {
    return config[common].is_null() ? own : common;
  }

  JsonFile config;
  std::int64_t vocabulary;
  std::int64_t positions;
};

/// The folder that `model.path` names, if it is given. Throws `InputError`.
std::optional<ModelFolder> model_folder_of(const job::Job& job);

}  // namespace troupe::data

#include "runtime/data/text/model_folder.hpp"

namespace troupe::data {

// What a configuration leaves out is as in the smallest published GPT-2.
ModelFolder::ModelFolder(const job::Path& folder)
    : config(folder / "config.json"),
      vocabulary(config.size("vocab_size", 50'257, 10'000'000)),
      positions(config.size(key_of("n_positions", "max_position_embeddings"), 1024, 10'000'000)) {
  config.expect("model_type", "gpt2");
}

std::optional<ModelFolder> model_folder_of(const job::Job& job) {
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

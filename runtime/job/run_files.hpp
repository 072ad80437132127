#pragma once

#include <filesystem>

#include "messages/ids.hpp"
#include "messages/text.hpp"

namespace troupe::job {

/// The companion of a model that holds its `data::DatasetProfile`.
inline constexpr const char* profile_file = "training_set.json";

/// The names of what a run keeps in its output folder.
struct RunFiles {
  std::filesystem::path folder;

  std::filesystem::path job() const { return folder / "job.toml"; }
  std::filesystem::path inputs() const { return folder / "inputs.json"; }
  std::filesystem::path members() const { return folder / "cluster.json"; }
  std::filesystem::path metrics() const { return folder / "metrics.jsonl"; }
  std::filesystem::path model() const { return folder / "model.safetensors"; }
  std::filesystem::path tables() const { return folder / "tables"; }
  std::filesystem::path predictions() const { return folder / "predictions.tsv"; }
  std::filesystem::path predictions_so_far() const { return folder / "predictions.partial"; }
  std::filesystem::path tensorboard() const { return folder / "tensorboard"; }
  std::filesystem::path trace() const { return folder / "trace.json"; }
  std::filesystem::path dumps() const { return folder / "dumps"; }
  std::filesystem::path logs() const { return folder / "logs"; }
  std::filesystem::path checkpoints() const { return folder / "checkpoints"; }
  std::filesystem::path journal() const { return folder / "journal.json"; }
  std::filesystem::path key() const { return folder / "cluster.key"; }
  std::filesystem::path lock() const { return folder / ".lock"; }
  /// Which launcher last started the run.
  std::filesystem::path launch() const { return folder / ".launch"; }
  /// Workers write only here. The scheduler alone publishes.
  std::filesystem::path unpublished() const { return folder / ".unpublished"; }

  /// Made by whichever worker first writes its part there.
  std::filesystem::path unpublished_checkpoint(Generation generation, Step step) const {
    return unpublished() / concat("checkpoint-", generation, '-', step);
  }
};

}  // namespace troupe::job

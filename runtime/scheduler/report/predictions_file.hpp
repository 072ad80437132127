#pragma once

#include <map>
#include <optional>

#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"
#include "runtime/worker/watch/readings.hpp"

namespace troupe::report {

/// Puts the workers' predictions in the order of the input. How far one worker can run ahead of
/// another, and so how many wait here, is bounded by the scheduler's grants.
class PredictionsFile {
 public:
  explicit PredictionsFile(const job::RunFiles& files) : files_(files) {}

  /// Comes first. Keeps the lines of that many samples, whichever scheduler wrote them. Throws if
  /// fewer are there.
  void rewind(std::int64_t samples);
  void add(watch::Predictions part);
  void sync() { file_->sync(); }
  /// Gives the file its final name. All samples must be in it.
  void publish(std::int64_t samples);

 private:
  const job::RunFiles& files_;
  std::optional<os::OutputFile> file_;
  std::int64_t written_ = 0;
  std::map<std::int64_t, watch::Predictions> early_;  ///< by their first sample
};

}  // namespace troupe::report

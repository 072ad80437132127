#pragma once

// The commands that are about a run. Each takes its output folder.

#include <cstdint>
#include <string>
#include <vector>

#include "messages/errors.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"

namespace troupe::apps {

struct Run : job::RunFiles {
  std::string key_file;  ///< empty for the one that its scheduler has, if that is on this host
};

enum class Format { text, json };

ExitStatus show_status(const Run& run, Format format);
/// Returns once the job has ended.
ExitStatus stop_run(const Run& run);
/// Returns once it is published.
ExitStatus checkpoint_run(const Run& run);
ExitStatus scale_run(const Run& run, std::int64_t workers);

/// Writes the job that scores `files` with the model of a run or a checkpoint, and gives its path.
/// That is in `output`, or with none in a new folder under predictions/. Throws `InputError`.
os::Path write_scoring_job(const os::Path& run, const std::vector<std::string>& files,
                           os::Path output, bool overwrite);

}  // namespace troupe::apps

#pragma once

// The commands that are about a run. Each takes its output folder.

#include <cstdint>
#include <string>

#include "messages/errors.hpp"
#include "runtime/job/run_files.hpp"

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

}  // namespace troupe::apps

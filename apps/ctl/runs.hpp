#pragma once

// The commands that are about a run. Each takes its output folder.

#include <cstdint>

#include "messages/errors.hpp"
#include "runtime/job/run_files.hpp"

namespace troupe::apps {

enum class Format { text, json };

ExitStatus show_status(const job::RunFiles& run, Format format);
/// Returns once the job has ended.
ExitStatus stop_run(const job::RunFiles& run);
/// Returns once it is published.
ExitStatus checkpoint_run(const job::RunFiles& run);
ExitStatus scale_run(const job::RunFiles& run, std::int64_t workers);

}  // namespace troupe::apps

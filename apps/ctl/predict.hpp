#pragma once

#include <string>
#include <vector>

#include "runtime/os/files.hpp"

namespace troupe::apps {

/// Writes the job that scores `files` with the model of a run or a checkpoint, and gives its path.
/// That is in `output`, or with none in a new folder under predictions/. Throws `InputError`.
os::Path write_scoring_job(const os::Path& run, const std::vector<std::string>& files,
                           os::Path output, bool overwrite);

}  // namespace troupe::apps

#pragma once

// The files that go beside a model. They have common names, such as config.json, so a run lists
// which are its own.

#include <map>
#include <string>
#include <vector>

#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"

namespace troupe::report {

/// Their contents, by name.
using Companions = std::map<std::string, std::string>;

/// Those that the run wrote, and that are still there.
std::vector<os::Path> companions_in(const job::RunFiles& files);

void replace_companions(const job::RunFiles& files, const Companions& companions);

}  // namespace troupe::report

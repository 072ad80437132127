#pragma once

// What a run remembers of the contents of its input files, so that it is never taken for a run on
// other data. Where the files lie does not matter.

#include <string>
#include <vector>

#include "runtime/job/job.hpp"

namespace troupe::report {

/// The contents of inputs.json for this job. Throws `InputError` if a file cannot be read.
std::string fingerprint_inputs(const job::Job& job);

/// A line for each key whose files differ between two such documents.
std::vector<std::string> changed_inputs(const std::string& before, const std::string& after);

}  // namespace troupe::report

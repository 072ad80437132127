#pragma once

#include <string>
#include <vector>

#include "runtime/job/fingerprints.hpp"
#include "runtime/job/script.hpp"

namespace troupe::report {

/// What a run was started from, so that it is never taken for a run of other settings or on other
/// data. It is kept apart from job.toml, which people edit and move.
struct Inputs {
  job::Job job;
  job::Fingerprints files;
  std::shared_ptr<const job::Script> script;  ///< null unless the job is one's

  /// Throws `InputError`.
  static Inputs read(const job::Path& file);

  std::string to_json() const;
  /// A line for each identity key and each set of files that differs in `later`.
  std::vector<std::string> identity_differences(const Inputs& later) const;
};

}  // namespace troupe::report

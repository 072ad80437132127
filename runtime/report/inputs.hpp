#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/job/job.hpp"

namespace troupe::report {

/// What a run was started from, so that it is never taken for a run of other settings or on other
/// data. It is kept apart from job.toml, which people edit and move.
struct Inputs {
  struct Fingerprint {
    std::uint64_t bytes = 0;
    std::uint32_t crc32 = 0;

    bool operator==(const Fingerprint&) const = default;
  };

  job::Job job;
  std::map<std::string, std::vector<Fingerprint>> files;  ///< by the key that names them

  /// Both throw `InputError` if a file cannot be read.
  static Inputs of(const job::Job& job);
  static Inputs read(const job::Path& file);

  std::string to_json() const;
  /// A line for each identity key and each set of files that differs in `later`.
  std::vector<std::string> identity_differences(const Inputs& later) const;
};

}  // namespace troupe::report

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/job.hpp"
#include "runtime/job/schema.hpp"

namespace troupe::job {

struct LoadedJob {
  Job job;
  std::vector<std::string> notices;  ///< about keys that a `--set` left without a meaning
};

/// Reads and validates a job file. Each of `overrides` is "dotted.key=value". All paths come out
/// absolute. Throws `InputError` with the file, the place and the cause.
LoadedJob load(const Path& file, const std::vector<std::string>& overrides = {});

/// The same for text that claims to be the contents of `file`.
LoadedJob parse(std::string_view text, const Path& file,
                const std::vector<std::string>& overrides = {});

/// The job with its defaults filled in. `parse` gives the same job back.
std::string to_toml(const Job& job);

/// The keys of one class that differ, each as "key: before -> after".
std::vector<std::string> differences(const Job& before, const Job& after, KeyClass key_class);

/// Equal for jobs with the same identity keys.
std::string digest_of(const Job& job);

}  // namespace troupe::job

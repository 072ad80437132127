#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "runtime/job/job.hpp"

namespace troupe::job {

/// Tells files apart by their contents, wherever they lie.
struct Fingerprint {
  std::uint64_t bytes = 0;
  std::uint32_t crc32 = 0;

  bool operator==(const Fingerprint&) const = default;
};

/// By the key that names the files.
using Fingerprints = std::map<std::string, std::vector<Fingerprint>>;

/// Of the data and the starting weights. Throws `InputError` if a file cannot be read.
Fingerprints fingerprints_of(const Job& job);

}  // namespace troupe::job

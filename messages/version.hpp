#pragma once

#include <string>

namespace troupe {

/// The release, as "major.minor.patch". Members of one job must agree on it.
std::string version();

}  // namespace troupe

#pragma once

// A job file and its overrides as TOML, before the schema has been applied. Private to this folder.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <toml++/toml.h>

#include "runtime/job/job.hpp"

namespace troupe::job {

/// The origin of a value from the command line.
inline constexpr std::string_view override_origin = "--set";

struct Document {
  toml::table table;
  std::map<std::string, std::string> typed;  ///< the value of each override, as it was typed
};

Document read_document(std::string_view text, const Path& file,
                       const std::vector<std::string>& overrides);

/// "file:line:column", or `override_origin`.
std::string origin_of(const toml::node& node);

}  // namespace troupe::job

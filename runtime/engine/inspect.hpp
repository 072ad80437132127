#pragma once

#include <map>
#include <string>

#include "runtime/engine/engine.hpp"

namespace troupe::engine {

struct Inspection {
  JobFacts facts;
  /// The files that the data adds to those beside the model, by name.
  std::map<std::string, std::string> companions;
};

/// As `inspect`. The companions come with the facts because they too take a pass over the data.
Inspection inspect_with_companions(const job::Job& job);

}  // namespace troupe::engine

#pragma once

#include <map>
#include <string>

#include "runtime/job/facts.hpp"

namespace troupe::training {

struct Inspection {
  job::Facts facts;
  /// The files that the data adds to those beside the model, by name.
  std::map<std::string, std::string> companions;
};

/// Opens the job's data and tries its model and weights on a few samples, a layer at a time.
/// Throws `InputError`, so that no worker need be started to find a mistake.
Inspection inspect(const job::Job& job);

}  // namespace troupe::training

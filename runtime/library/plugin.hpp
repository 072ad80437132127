#pragma once

#include "runtime/job/job.hpp"

namespace troupe::library {

/// Loads `model.plugin`, if the job has one, and lets it register what it holds. It stays loaded.
/// Throws `InputError`.
void load_plugin(const job::Job& job);

}  // namespace troupe::library

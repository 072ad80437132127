#pragma once

// Sizes that this host's memory cannot hold. Most are slips, which would bring it to its knees.

#include <optional>
#include <string>

#include "runtime/models/model.hpp"

namespace troupe::training {

/// Each throws `InputError` if the whole host is too small.
void check_size(const job::Job& job, const models::Parameter& parameter);
void check_size(const job::Job& job, const data::IndexedSource& source, std::int64_t micro_batch);

/// A notice if the workers do not fit in this process's control group, or its host. It is no error,
/// as they may run elsewhere or on GPUs.
std::optional<std::string> lack_of_memory(const job::Job& job, models::State& state);

}  // namespace troupe::training

#pragma once

// Slips in a job: columns that have no effect on its results, and sizes that memory cannot hold.

#include <optional>
#include <string>
#include <vector>

#include "runtime/models/loss.hpp"
#include "runtime/models/model.hpp"

namespace troupe::training {

/// Those that neither the model nor the loss reads.
std::vector<std::string> unread_columns(const job::Job& job, const models::Model& model,
                                        const models::Loss& loss);

/// Those of which most values, in the first samples, have no row in the tables of
/// `checkpoint.from`.
std::vector<std::string> unknown_columns(const job::Job& job, const models::Model& model,
                                         const data::IndexedSource& source);

/// Each throws `InputError` if the whole host is too small.
void check_size(const job::Job& job, const models::Parameter& parameter);
void check_size(const job::Job& job, const data::IndexedSource& source, std::int64_t micro_batch);

}  // namespace troupe::training

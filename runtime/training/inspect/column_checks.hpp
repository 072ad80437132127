#pragma once

// Columns that a job names, and that would have no effect on its results. Each gives notices.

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

}  // namespace troupe::training

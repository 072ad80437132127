#pragma once

// What must be known of a set before its records can be packed. Each takes a pass of its own.

#include <string>
#include <vector>

#include "runtime/data/records/record.hpp"

namespace troupe::data::records {

/// The labels that occur, in the order of their bytes, if the job trains a classifier on CSV and
/// its first label is a word. Otherwise none.
std::vector<std::string> classes_in(const job::Job& job, const std::vector<Input>& inputs);

std::int64_t count_records(const job::Job& job, const std::vector<Input>& inputs);

}  // namespace troupe::data::records

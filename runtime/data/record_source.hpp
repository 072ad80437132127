#pragma once

#include "runtime/data/source.hpp"

namespace troupe::data {

/// The data kinds `csv` and `slots`. docs/data.md lists their fields.
Sources open_records(const job::Job& given);

}  // namespace troupe::data

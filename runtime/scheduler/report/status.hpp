#pragma once

#include <string>

#include "messages/protocol.hpp"

namespace troupe::report {

/// A summary, and a table of the members.
std::string status_text(const job_status& status);
/// One object, on one line.
std::string status_json(const job_status& status);

}  // namespace troupe::report

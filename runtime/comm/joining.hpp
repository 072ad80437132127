#pragma once

// Steps that backends share while they connect a group.

#include <string>
#include <string_view>
#include <vector>

#include "runtime/comm/backend.hpp"

namespace troupe::comm {

/// 128 random bits, as text.
std::string random_id();

/// Throws `std::invalid_argument` if the options cannot describe a rank of a group.
void check_options(const GroupOptions& options);

/// Publishes `value` at the rendezvous and returns every rank's value for `topic`, by rank.
/// The error at the deadline names the ranks that never arrived.
std::vector<std::string> exchange(const GroupOptions& options, std::string_view topic,
                                  const std::string& value, Clock::time_point deadline);

}  // namespace troupe::comm

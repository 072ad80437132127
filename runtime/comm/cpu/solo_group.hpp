#pragma once

#include <memory>

#include "runtime/comm/backend.hpp"

namespace troupe::comm {

/// A CPU group of one rank, which needs no thread, memory or socket.
std::unique_ptr<Group> make_solo_group(const GroupOptions& options, std::string transport);

}  // namespace troupe::comm

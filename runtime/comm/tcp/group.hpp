#pragma once

#include <memory>
#include <optional>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/shm/segment.hpp"

namespace troupe::comm::tcp {

/// A group over TCP. If every rank gives its host's segment, it is the two-level group.
/// Its operations always run on threads of the group.
std::unique_ptr<Group> connect_group(const GroupOptions& options,
                                     std::optional<shm::Segment> segment,
                                     Clock::time_point deadline);

}  // namespace troupe::comm::tcp

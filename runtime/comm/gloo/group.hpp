#pragma once

#include <memory>
#include <optional>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/shm/segment.hpp"

namespace troupe::comm::gloo {

/// A group over Gloo. If every rank gives its host's segment, it is the two-level group.
/// Gloo only has waits that block, so its operations always run on threads of the group.
std::unique_ptr<Group> connect_group(const GroupOptions& options,
                                     std::optional<shm::Segment> segment,
                                     Clock::time_point deadline);

}  // namespace troupe::comm::gloo

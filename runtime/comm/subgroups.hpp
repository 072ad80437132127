#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/comm/backend.hpp"

namespace troupe::comm {

/// Some of a job's ranks. A member's rank in the subgroup is its index in `ranks`.
struct Subgroup {
  std::string id;  ///< from `Backend::create_id` on `ranks.front()`
  std::vector<int> ranks;
};

/// Connects subgroups of `job`, which was made with `options`, and ends with a barrier over `job`.
/// Every rank calls it, with the subgroups in one order; it may leave out those it is not in.
/// The result has an entry for each subgroup, null where this rank is not a member.
std::vector<std::unique_ptr<Group>> connect_subgroups(Backend& backend, Group& job,
                                                      const GroupOptions& options,
                                                      const std::vector<Subgroup>& subgroups);

}  // namespace troupe::comm

#pragma once

#include <string>
#include <vector>

#include "messages/plan.hpp"

namespace troupe::plan {

/// The rank table, by global rank: workers first, then the other roles by name; within a role, by
/// host and then by local index. It does not depend on the order of `members`.
std::vector<RankedMember> assign_ranks(std::vector<Member> members);

/// The rank in the mesh. Throws `std::invalid_argument` for a member that does not train.
int trainer_rank(const RankedMember& row);

/// "worker 1 (pid 4242 on alpha)".
std::string describe(const RankedMember& row);

}  // namespace troupe::plan

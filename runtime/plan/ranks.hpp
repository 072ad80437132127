#pragma once

#include <string>
#include <vector>

#include "messages/plan.hpp"

namespace troupe::plan {

/// The rank table, by global rank: workers first, then the other roles by name; within a role, by
/// host and then by local index. It does not depend on the order of `members`.
std::vector<RankedMember> assign_ranks(std::vector<Member> members);

/// The rows of workers that have their ranks in this order.
std::vector<RankedMember> rank_in_order(const std::vector<Member>& workers);

/// Whether `a` comes before `b` in the rank table.
bool comes_before(const Member& a, const Member& b);

/// Which of these workers, in rank order, share a host.
std::vector<HostRun> host_runs_of(const std::vector<RankedMember>& workers);
int host_of(int rank, const std::vector<HostRun>& runs);

/// The rank in the mesh. Throws `std::invalid_argument` for a member that does not train.
int trainer_rank(const RankedMember& row);

/// "worker 1 (pid 4242 on alpha)".
std::string describe(const RankedMember& row);

}  // namespace troupe::plan

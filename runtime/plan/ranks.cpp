#include "runtime/plan/ranks.hpp"

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "messages/text.hpp"

namespace troupe::plan {
namespace {

bool comes_before(const Member& a, const Member& b) {
  const bool a_trains = a.role == worker_role;
  const bool b_trains = b.role == worker_role;
  if (a_trains != b_trains) return a_trains;
  return std::tie(a.role, a.host, a.local_index, a.id) <
         std::tie(b.role, b.host, b.local_index, b.id);
}

}  // namespace

std::vector<RankedMember> assign_ranks(std::vector<Member> members) {
  std::ranges::sort(members, comes_before);
  std::vector<RankedMember> rows;
  for (auto first = members.begin(); first != members.end();) {
    const auto last = std::find_if(first, members.end(), [&](const Member& member) {
      return member.role != first->role || member.host != first->host;
    });
    const auto local_count = static_cast<int>(last - first);
    for (int local_rank = 0; first != last; ++first, ++local_rank) {
      const bool opens_role = rows.empty() || rows.back().member.role != first->role;
      rows.push_back({.member = *first,
                      .rank = opens_role ? 0 : rows.back().rank + 1,
                      .global_rank = static_cast<int>(rows.size()),
                      .local_rank = local_rank,
                      .local_count = local_count});
    }
  }
  return rows;
}

int trainer_rank(const RankedMember& row) {
  if (row.member.role != worker_role) {
    throw std::invalid_argument(describe(row) + " does not train, so it has no trainer rank");
  }
  return row.rank;
}

std::string describe(const RankedMember& row) {
  return concat(printable(row.member.role), ' ', row.rank, " (pid ", row.member.pid, " on ",
                printable(row.member.host), ')');
}

}  // namespace troupe::plan

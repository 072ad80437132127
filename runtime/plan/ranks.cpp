#include "runtime/plan/ranks.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <tuple>

#include "messages/text.hpp"

namespace troupe::plan {

bool comes_before(const Member& a, const Member& b) {
  const bool a_trains = a.role == worker_role;
  const bool b_trains = b.role == worker_role;
  if (a_trains != b_trains) return a_trains;
  return std::tie(a.role, a.host, a.site.machine, a.local_index, a.id) <
         std::tie(b.role, b.host, b.site.machine, b.local_index, b.id);
}

std::vector<RankedMember> assign_ranks(std::vector<Member> members) {
  std::ranges::sort(members, comes_before);
  std::vector<RankedMember> rows;
  for (auto first = members.begin(); first != members.end();) {
    const auto last = std::find_if(first, members.end(), [&](const Member& member) {
      return member.role != first->role || member.host_key() != first->host_key();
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

std::vector<RankedMember> rank_in_order(const std::vector<Member>& workers) {
  std::map<HostKey, int> counts;
  std::vector<RankedMember> rows;
  for (const Member& worker : workers) {
    const auto rank = static_cast<int>(rows.size());
    rows.push_back({worker, rank, rank, counts[worker.host_key()]++});
  }
  for (RankedMember& row : rows) row.local_count = counts[row.member.host_key()];
  return rows;
}

std::vector<HostRun> host_runs_of(const std::vector<RankedMember>& workers) {
  std::map<HostKey, int> numbers;
  std::vector<HostRun> runs;
  for (auto first = workers.begin(); first != workers.end();) {
    const HostKey name = first->member.host_key();
    const auto last = std::find_if(first, workers.end(),
                                   [&](const auto& row) { return row.member.host_key() != name; });
    const HostRun host{first->rank, numbers.try_emplace(name, numbers.size()).first->second,
                       static_cast<int>(last - first)};
    const bool extends_run = !runs.empty() && runs.back().ranks_per_host == host.ranks_per_host &&
                             host_of(host.first_rank, runs) == host.first_host;
    if (!extends_run) runs.push_back(host);
    first = last;
  }
  return runs;
}

int host_of(int rank, const std::vector<HostRun>& runs) {
  const HostRun& run = *std::prev(std::ranges::upper_bound(runs, rank, {}, &HostRun::first_rank));
  return run.first_host + (rank - run.first_rank) / run.ranks_per_host;
}

int trainer_rank(const RankedMember& row) {
  if (row.member.role != worker_role) {
    throw std::invalid_argument(describe(row) + " does not train, so it has no trainer rank");
  }
  return row.rank;
}

std::string describe(const RankedMember& row) {
  const std::string name =
      row.member.role == spare_role ? "a spare" : concat(printable(row.member.role), ' ', row.rank);
  return concat(name, " (pid ", row.member.pid, " on ", printable(row.member.host), ')');
}

}  // namespace troupe::plan

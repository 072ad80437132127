#include "runtime/scheduler/parts.hpp"

#include <algorithm>
#include <ranges>

#include "messages/text.hpp"
#include "runtime/plan/parity_groups.hpp"
#include "runtime/scheduler/waits.hpp"

namespace troupe::scheduler {

std::vector<int> HeldParts::lost() const {
  const int places = mesh().stages * mesh().shards;
  std::set<int> held_places;
  for (const auto& entry : holders_) held_places.insert(entry.first % places);
  std::vector<int> ranks;
  for (int rank = 0; rank < mesh().size(); ++rank) {
    if (are_copies() ? !held_places.contains(rank % places) : !holders_.contains(rank))
      ranks.push_back(rank);
  }
  return ranks;
}

std::optional<std::string> HeldParts::gap() const {
  const std::vector<int> ranks = lost();
  const int groups = any_.partition.parity_groups;
  if (!ranks.empty() && groups == 0) {
    return concat("the state of ", name_workers({ranks.begin(), ranks.end()}),
                  " is lost, and had no parity");
  }
  std::map<int, int> by_group;
  for (const int rank : ranks) {
    const auto [other, is_first] =
        by_group.emplace(plan::parity_group_of(rank, mesh(), groups).front(), rank);
    if (is_first) continue;
    return concat(name_workers({other->second, rank}),
                  " of one parity group are both lost, and parity makes up for one");
  }
  return std::nullopt;
}

bool HeldParts::reduce_to(int replicas) {
  const int places = mesh().stages * mesh().shards;
  std::vector<int> counts(places);
  for (const auto& entry : holders_) ++counts[entry.first % places];
  HeldParts rest = *this;
  for (const auto& [rank, member] : holders_ | std::views::reverse) {
    if (counts[rank % places] <= replicas) continue;
    rest.holders_.erase(rank);
    if (rest.gap()) {
      rest.holders_[rank] = member;
    } else {
      --counts[rank % places];
    }
  }
  if (std::ranges::max(counts) > replicas) return false;
  *this = std::move(rest);
  return true;
}

}  // namespace troupe::scheduler

#include "runtime/plan/parity_groups.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/plan/ranks.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::plan {

int count_parity_groups(const Mesh& mesh, const std::vector<HostRun>& hosts) {
  constexpr int largest_group = 8;
  const int lines = mesh.replicas > 1 ? mesh.stages * mesh.shards : 1;
  const int length = mesh.size() / lines;
  if (length == 1) return 0;
  std::map<std::pair<int, int>, int> on_host;
  int most_on_host = 0;
  for (int rank = 0; rank < mesh.size(); ++rank)
    most_on_host = std::max(most_on_host, ++on_host[{rank % lines, host_of(rank, hosts)}]);
  const auto fewest = static_cast<int>(divide_up(length, largest_group));
  return most_on_host <= length / 2 ? std::max(fewest, most_on_host) : fewest;
}

std::vector<int> parity_group_of(int rank, const Mesh& mesh, int groups) {
  const int stride = groups * (mesh.replicas > 1 ? mesh.stages * mesh.shards : 1);
  std::vector<int> ranks;
  for (int member = rank % stride; member < mesh.size(); member += stride) ranks.push_back(member);
  return ranks;
}

}  // namespace troupe::plan

#include "runtime/comm/subgroups.hpp"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "messages/text.hpp"

namespace troupe::comm {
namespace {

void check_members(const Subgroup& subgroup, int job_size) {
  const std::set<int> members(subgroup.ranks.begin(), subgroup.ranks.end());
  if (members.empty() || members.size() != subgroup.ranks.size() || *members.begin() < 0 ||
      *members.rbegin() >= job_size) {
    throw std::invalid_argument(concat("a subgroup needs distinct ranks from 0 to ", job_size - 1,
                                       ", not [", join(subgroup.ranks), "]"));
  }
}

std::unique_ptr<Group> connect_member(Backend& backend, const GroupOptions& job,
                                      const Subgroup& subgroup) {
  const auto place = std::find(subgroup.ranks.begin(), subgroup.ranks.end(), job.rank);
  if (place == subgroup.ranks.end()) return nullptr;
  auto options = job;
  options.id = subgroup.id;
  options.rank = static_cast<int>(place - subgroup.ranks.begin());
  options.hosts.clear();
  for (const int rank : subgroup.ranks) options.hosts.push_back(job.hosts.at(rank));
  return backend.connect(options);
}

}  // namespace

std::vector<std::unique_ptr<Group>> connect_subgroups(Backend& backend, Group& job,
                                                      const GroupOptions& options,
                                                      const std::vector<Subgroup>& subgroups) {
  for (const auto& subgroup : subgroups) check_members(subgroup, job.size());
  std::vector<std::unique_ptr<Group>> groups;
  groups.reserve(subgroups.size());
  for (const auto& subgroup : subgroups) {
    groups.push_back(connect_member(backend, options, subgroup));
  }
  job.barrier().wait();
  return groups;
}

}  // namespace troupe::comm

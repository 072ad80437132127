#include "runtime/engine/groups.hpp"

#include <algorithm>

#include "runtime/comm/subgroups.hpp"
#include "runtime/plan/groups.hpp"

namespace troupe::engine {
namespace {

/// A name for the host of each rank.
std::vector<std::string> hosts_of(const Mesh& mesh, const std::vector<std::int32_t>& host_starts) {
  std::vector<std::string> hosts(mesh.size());
  for (int rank = 0; rank < mesh.size(); ++rank) {
    hosts[rank] = std::to_string(std::ranges::upper_bound(host_starts, rank) - host_starts.begin());
  }
  return hosts;
}

}  // namespace

Groups::Groups(device::Device& device, const job::Cluster& cluster, const WorkerPlan& plan,
               const Connection& connection)
    : device_(device),
      timeout_(std::chrono::ceil<std::chrono::milliseconds>(
          std::chrono::duration<double>(cluster.timeout))),
      stop_(connection.stop) {
  const comm::GroupOptions options{
      .id = connection.groups.front().comm_id,
      .rank = plan.rank,
      .hosts = hosts_of(plan.mesh, connection.host_starts),
      .rendezvous = connection.rendezvous,
      .timeout = timeout_,
      .check_calls = cluster.check_collectives,
      .progress = plan.spare_core ? comm::Progress::background : comm::Progress::caller,
      .stop = stop_,
      .notice = connection.notice,
  };
  job_ = device.backend().connect(options);

  const std::vector<GroupPlan> plans(connection.groups.begin() + 1, connection.groups.end());
  std::vector<comm::Subgroup> wanted;
  wanted.reserve(plans.size());
  for (const GroupPlan& group : plans) wanted.push_back({group.comm_id, plan::ranks_in(group)});
  subgroups_ = comm::connect_subgroups(device.backend(), *job_, options, wanted);
  for (std::size_t index = 0; index < plans.size(); ++index) {
    if (plans[index].use == GroupUse::replicas) rings_.push_back(subgroups_[index].get());
    if (plans[index].use == GroupUse::shards) shards_ = subgroups_[index].get();
  }
}

void Groups::synchronize() const { device_.synchronize(comm::Clock::now() + timeout_, stop_); }

void order_before_compute(std::vector<comm::Work>& works) {
  for (comm::Work& work : works) work.order_before_compute();
  works.clear();
}

}  // namespace troupe::engine

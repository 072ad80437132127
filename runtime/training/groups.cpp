#include "runtime/training/groups.hpp"

#include <algorithm>
#include <utility>

#include "runtime/comm/subgroups.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/plan/groups.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::training {
namespace {

/// A name for the host of each rank.
std::vector<std::string> hosts_of(const Mesh& mesh, const std::vector<HostRun>& runs) {
  std::vector<std::string> hosts(mesh.size());
  for (int rank = 0; rank < mesh.size(); ++rank) {
    hosts[rank] = std::to_string(plan::host_of(rank, runs));
  }
  return hosts;
}

/// Where this rank's transport listens: on loopback, unless there are other hosts.
std::string choose_address(const job::Cluster& cluster, const worker::Connection& connection) {
  if (cluster.interface.empty())
    return connection.address.empty() ? "127.0.0.1" : connection.address;
  try {
    return os::address_of_interface(cluster.interface);
  } catch (const InputError& error) {
    throw InputError(std::string("cluster.interface: ") + error.what());
  }
}

}  // namespace

Groups::Groups(device::Device& device, const job::Cluster& cluster, const WorkerPlan& plan,
               worker::Connection connection)
    : device_(device),
      plan_(plan),
      timeout_(std::chrono::ceil<std::chrono::milliseconds>(
          std::chrono::duration<double>(cluster.timeout))),
      connection_(std::move(connection)),
      address_(choose_address(cluster, connection_)) {
  const comm::GroupOptions options{
      .id = connection_.groups.front().comm_id,
      .rank = plan.rank,
      .hosts = hosts_of(plan.mesh, connection_.hosts),
      .rendezvous = connection_.rendezvous,
      .address = address_,
      .timeout = timeout_,
      .check_calls = cluster.check_collectives,
      .progress = plan.spare_core || device::takes_gpu_paths(device.kind())
                      ? comm::Progress::background
                      : comm::Progress::caller,
      .stop = connection_.stop,
      .notice = connection_.notice,
      .gateway = connection_.gateway,
      .encrypt = cluster.encrypt,
  };
  groups_.push_back(device.backend().connect(options));

  std::vector<comm::Subgroup> wanted;
  for (const GroupPlan& group : connection_.groups) {
    if (group.use != GroupUse::job) wanted.push_back({group.comm_id, plan::ranks_in(group, plan)});
  }
  for (auto& group : comm::connect_subgroups(device.backend(), job(), options, wanted)) {
    const GroupUse use = connection_.groups[groups_.size()].use;
    if (use == GroupUse::replicas) rings_.push_back(group.get());
    if (use == GroupUse::shards) shards_ = group.get();
    if (use == GroupUse::parity) parity_ = group.get();
    if (use == GroupUse::voters) voters_ = group.get();
    if (device::takes_gpu_paths(device_.kind())) connect(*group, use);
    groups_.push_back(std::move(group));
  }
}

// NCCL connects a group, or a direction, on its first use, with calls that wait for the whole GPU.
// In a step, those could wait for a transfer that needs this rank to go on.
void Groups::connect(comm::Group& group, GroupUse use) const {
  if (use != GroupUse::link && use != GroupUse::targets) return group.barrier().wait();
  const std::shared_ptr<std::byte> memory = device_.allocate_host(1);
  const comm::Buffer byte{memory.get(), 1, comm::DataType::uint8};
  for (int sender = 0; sender < (use == GroupUse::link ? 2 : 1); ++sender) {
    (group.rank() == sender ? group.send(byte, 1 - sender) : group.recv(byte, sender)).wait();
  }
}

void Groups::confirm(comm::Group& group) const {
  if (device::takes_gpu_paths(device_.kind()) && group.size() > 1) {
    group.barrier().order_before_compute();
  }
  synchronize();
  held_.clear();
}

comm::Group& Groups::group_for(const GroupPlan& plan) const {
  const auto found = std::ranges::find(connection_.groups, plan.index, &GroupPlan::index);
  return *groups_.at(found - connection_.groups.begin());
}

void order_before_compute(std::vector<comm::Work>& works) {
  for (comm::Work& work : works) work.order_before_compute();
  works.clear();
}

}  // namespace troupe::training

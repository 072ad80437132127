#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "runtime/device/device.hpp"
#include "runtime/job/sections/cluster.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::training {

/// One generation's communicators on one device.
class Groups {
 public:
  /// Blocks until every rank of the job has connected all of its own.
  Groups(device::Device& device, const job::Cluster& cluster, const WorkerPlan& plan,
         worker::Connection connection);

  device::Device& device() const { return device_; }
  const WorkerPlan& plan() const { return plan_; }
  const worker::Connection& connection() const { return connection_; }
  /// Where the other ranks reach this one.
  const std::string& address() const { return address_; }
  /// The group of one of the connection's plans.
  comm::Group& group_for(const GroupPlan& plan) const;

  comm::Group& job() const { return *groups_.front(); }
  /// Those that take each step together. Null for a worker that steps alone.
  comm::Group* voters() const { return plan_.steps_alone ? voters_ : &job(); }
  /// Null unless layers are sharded.
  comm::Group* shards() const { return shards_; }
  /// Null unless the generation keeps parity.
  comm::Group* parity() const { return parity_; }
  bool has_replicas() const { return !rings_.empty(); }
  std::int64_t rings() const { return std::ssize(rings_); }
  /// The replicas' communicators are used in turn.
  comm::Group& ring(std::size_t turn) const { return *rings_[turn % rings_.size()]; }

  /// For a wait that starts now.
  comm::Clock::time_point deadline() const { return comm::Clock::now() + timeout_; }
  /// Blocks until the device has done all that was queued.
  void synchronize() const { device_.synchronize(deadline(), connection_.stop); }
  /// All ranks of `group` call it. As `synchronize`, and it also throws if one of them has aborted
  /// in what was queued, which on a GPU leaves the others garbage and no error. Nothing that was
  /// received may become state before this.
  void confirm(comm::Group& group) const;
  /// Keeps an operation's memory until the next `confirm`, or the end of the groups.
  void hold(std::shared_ptr<void> memory) const { held_.push_back(std::move(memory)); }
  /// Ends the groups, and so all operations in flight. Their buffers may be freed after this.
  void close() { groups_.clear(); }

 private:
  void connect(comm::Group& group, GroupUse use) const;

  device::Device& device_;
  WorkerPlan plan_;
  std::chrono::milliseconds timeout_;
  worker::Connection connection_;
  std::string address_;
  mutable std::vector<std::shared_ptr<void>> held_;
  std::vector<std::unique_ptr<comm::Group>> groups_;  ///< in the order of their plans
  std::vector<comm::Group*> rings_;
  comm::Group* shards_ = nullptr;
  comm::Group* parity_ = nullptr;
  comm::Group* voters_ = nullptr;
};

/// Orders all of `works` before the device's next computation, and empties the list.
void order_before_compute(std::vector<comm::Work>& works);

}  // namespace troupe::training

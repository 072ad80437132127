#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "runtime/device/device.hpp"
#include "runtime/engine/engine.hpp"

namespace troupe::engine {

/// One generation's communicators on one device.
class Groups {
 public:
  /// Blocks until every rank of the job has connected all of its own.
  Groups(device::Device& device, const job::Cluster& cluster, const WorkerPlan& plan,
         const Connection& connection);

  comm::Group& job() const { return *job_; }
  /// Null unless layers are sharded.
  comm::Group* shards() const { return shards_; }
  bool has_replicas() const { return !rings_.empty(); }
  /// The replicas' communicators are used in turn.
  comm::Group& ring(std::size_t turn) const { return *rings_[turn % rings_.size()]; }

  /// Blocks until the device has done all that was queued.
  void synchronize() const;

 private:
  device::Device& device_;
  std::chrono::milliseconds timeout_;
  std::stop_token stop_;
  std::unique_ptr<comm::Group> job_;
  std::vector<std::unique_ptr<comm::Group>> subgroups_;
  std::vector<comm::Group*> rings_;
  comm::Group* shards_ = nullptr;
};

/// Orders all of `works` before the device's next computation, and empties the list.
void order_before_compute(std::vector<comm::Work>& works);

}  // namespace troupe::engine

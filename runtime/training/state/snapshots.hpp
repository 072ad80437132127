#pragma once

#include <memory>

#include "runtime/training/state/replica_state.hpp"

namespace troupe::training {

enum class Afterwards { trains_on, rests };

/// Takes one worker's share of each checkpoint. The replicas of a stage divide its tensors among
/// them, so that each copies and writes only a part.
class Snapshots {
 public:
  explicit Snapshots(std::shared_ptr<device::Device> device) : device_(std::move(device)) {}

  /// Readies the memory for the copy, so that no checkpoint waits for page faults. Gives the share.
  std::vector<StateTensor> prepare(const ReplicaState& state, const WorkerPlan& plan);
  /// All shards of a stage must call it together. If the state rests, it may not be copied.
  std::unique_ptr<worker::Snapshot> take(const ReplicaState& state, const Groups& groups,
                                         Afterwards afterwards);

 private:
  std::shared_ptr<device::Device> device_;
  std::size_t staging_bytes_ = 0;
  std::shared_ptr<std::byte> staging_;
};

}  // namespace troupe::training

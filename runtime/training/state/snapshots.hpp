#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "runtime/training/groups.hpp"
#include "runtime/training/state/saved_state.hpp"

namespace troupe::training {

/// Takes one worker's share of each checkpoint. The replicas of a stage divide its tensors among
/// them, so that each copies and writes only a part.
class Snapshots {
 public:
  explicit Snapshots(std::shared_ptr<device::Device> device) : device_(std::move(device)) {}

  /// Also readies the memory for the copy, so that no checkpoint waits for page faults.
  void choose_share(Replica& replica, const WorkerPlan& plan);
  /// All shards of a stage must call it together.
  std::unique_ptr<worker::Snapshot> take(const Groups& groups, worker::Afterwards afterwards);

 private:
  void reserve_staging();

  std::shared_ptr<device::Device> device_;
  std::vector<SavedTensor> share_;
  std::string file_;  ///< empty if it only helps to gather sharded tensors
  std::size_t needed_bytes_ = 0;
  std::size_t staging_bytes_ = 0;
  std::shared_ptr<std::byte> staging_;
};

}  // namespace troupe::training

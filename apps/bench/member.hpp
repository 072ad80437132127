#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "apps/bench/settings.hpp"
#include "runtime/device/device.hpp"

namespace troupe::bench {

/// What a launcher tells a rank. The commands know nothing else of how they were started.
struct Placement {
  int rank = 0;
  std::vector<std::string> hosts;  ///< by rank
  int gpu = 0;                     ///< the one to use, under NCCL
  std::string address = "127.0.0.1";
  std::shared_ptr<comm::Rendezvous> rendezvous;
};

/// One rank of a command: its device, and the group of all ranks.
class Member {
 public:
  Member(const Settings& settings, const Placement& placement);

  int rank() const { return options_.rank; }
  int size() const { return group_->size(); }
  device::Device& device() const { return *device_; }
  comm::Group& group() const { return *group_; }

  /// Another group of all ranks. They all call this.
  std::unique_ptr<comm::Group> connect();
  /// Zeros in the device's memory.
  std::shared_ptr<std::byte> allocate(std::size_t bytes) const;
  /// The greatest of all ranks' values.
  double greatest(double value) const;
  /// The ranks that give `false`. It goes by the rendezvous, so a faulty group cannot hide them.
  std::vector<int> dissenters(bool agrees);

 private:
  comm::GroupOptions options_;
  int groups_ = 0;
  int polls_ = 0;
  std::unique_ptr<device::Device> device_;
  std::unique_ptr<comm::Group> group_;
};

}  // namespace troupe::bench

#pragma once

#include <memory>
#include <set>
#include <stop_token>
#include <string>

#include "runtime/comm/backend.hpp"
#include "runtime/cuda/api/runtime.hpp"
#include "runtime/cuda/nccl/timeouts.hpp"

namespace troupe::comm::nccl {

class Dispatcher;

/// Makes the groups of one GPU, for the thread that has selected it. They fail together, and the
/// ranks that share two of them must call their collectives in one order.
class NcclBackend final : public Backend {
 public:
  NcclBackend(int gpu, cuda::Stream& compute, const Timeouts& timeouts);

  std::string create_id() override;
  std::unique_ptr<Group> connect(const GroupOptions& options) override;

  /// Blocks until `event` is complete, and watches the groups meanwhile: `Device::synchronize`.
  void wait_for(const cuda::Event& event, Clock::time_point deadline, const std::stop_token& stop);

 private:
  std::shared_ptr<Dispatcher> dispatcher_;
  std::set<std::string> used_ids_;
};

}  // namespace troupe::comm::nccl

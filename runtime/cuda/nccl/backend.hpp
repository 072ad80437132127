#pragma once

#include <memory>
#include <set>
#include <stdexcept>
#include <stop_token>
#include <string>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/joining.hpp"
#include "runtime/cuda/api/runtime.hpp"
#include "runtime/cuda/nccl/group.hpp"
#include "runtime/cuda/nccl/timeouts.hpp"

namespace troupe::comm::nccl {

class Dispatcher;

/// Makes the groups of one GPU, for the thread that has selected it. They fail together, and the
/// ranks that share two of them must call their collectives in one order.
class NcclBackend final : public Backend {
 public:
  NcclBackend(int gpu, cuda::Stream& compute, const Timeouts& timeouts)
      : dispatcher_(std::make_shared<Dispatcher>(gpu, compute, timeouts)) {}

  std::string create_id() override { return create_unique_id(); }
  std::unique_ptr<Group> connect(const GroupOptions& options) override {
    check_options(options);
    check_unique_id(options.id);
    if (!used_ids_.insert(options.id).second) {
      throw std::invalid_argument(
          "this id has been used; each attempt to connect needs a fresh one");
    }
    // NCCL cannot name a rank that is missing, and costs an abort to give up on; so meet here
    // first.
    if (options.hosts.size() > 1) exchange(options, "joined", "", Clock::now() + options.timeout);

    auto group = std::make_unique<NcclGroup>(dispatcher_, options);
    group->barrier().wait();
    return group;
  }

  /// Blocks until `event` is complete, and watches the groups meanwhile: `Device::synchronize`.
  void wait_for(const cuda::Event& event, Clock::time_point deadline, const std::stop_token& stop) {
    dispatcher_->wait_for(event, deadline, stop);
  }

 private:
  std::shared_ptr<Dispatcher> dispatcher_;
  std::set<std::string> used_ids_;
};

}  // namespace troupe::comm::nccl

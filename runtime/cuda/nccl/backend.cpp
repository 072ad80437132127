#include "runtime/cuda/nccl/backend.hpp"

#include <stdexcept>

#include "runtime/comm/joining.hpp"
#include "runtime/cuda/nccl/group.hpp"

namespace troupe::comm::nccl {

NcclBackend::NcclBackend(int gpu, cuda::Stream& compute, const Timeouts& timeouts)
    : dispatcher_(std::make_shared<Dispatcher>(gpu, compute, timeouts)) {}

std::string NcclBackend::create_id() { return create_unique_id(); }

std::unique_ptr<Group> NcclBackend::connect(const GroupOptions& options) {
  check_options(options);
  check_unique_id(options.id);
  if (!used_ids_.insert(options.id).second) {
    throw std::invalid_argument("this id has been used; each attempt to connect needs a fresh one");
  }
  // NCCL cannot name a rank that is missing, and costs an abort to give up on; so meet here first.
  if (options.hosts.size() > 1) exchange(options, "joined", "", Clock::now() + options.timeout);

  auto group = std::make_unique<NcclGroup>(dispatcher_, options);
  group->barrier().wait();
  return group;
}

void NcclBackend::wait_for(const cuda::Event& event, Clock::time_point deadline,
                           const std::stop_token& stop) {
  dispatcher_->wait_for(event, deadline, stop);
}

}  // namespace troupe::comm::nccl

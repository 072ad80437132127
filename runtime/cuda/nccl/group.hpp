#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <utility>

#include "runtime/comm/basic_group.hpp"
#include "runtime/cuda/nccl/dispatcher.hpp"

namespace troupe::comm::nccl {

/// A communicator runs its operations one after the other, whatever their streams. Transfers must
/// wait neither for collectives nor for the other direction, so a group has one queue for its
/// collectives, and one more, made on first use, for each direction between two ranks.
class NcclGroup final : public BasicGroup {
 public:
  /// Connects in the background: its first operation waits for that.
  NcclGroup(std::shared_ptr<Dispatcher> dispatcher, const GroupOptions& options);
  ~NcclGroup() override;

  std::string_view transport() const override { return "nccl"; }
  void abort(const std::string& reason) override { dispatcher_->abort(*state_, reason); }

 private:
  Work start(const Request& request) override;
  OperationQueue& queue_for(const Call& call);
  OperationQueue::Setup collective_queue();
  OperationQueue::Setup transfer_queue(const Call& call);
  std::span<Call> take_scratch(int ranks);

  std::shared_ptr<Dispatcher> dispatcher_;
  std::shared_ptr<GroupState> state_;
  std::shared_ptr<std::byte> scratch_;
  std::size_t scratch_taken_ = 0;
  std::stop_source closing_;
  std::map<std::pair<CallKind, int>, OperationQueue*> queues_;
  std::optional<std::stop_callback<std::function<void()>>> abort_on_stop_;
};

}  // namespace troupe::comm::nccl

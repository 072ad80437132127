#include "runtime/cuda/nccl/group.hpp"

#include "messages/text.hpp"

namespace troupe::comm::nccl {
namespace {

/// A waiting kernel keeps its thread blocks. Transfers get few, so that all of a GPU's queues fit
/// on it at once, beside compute.
constexpr int blocks_per_transfer = 8;

/// A group's pinned memory holds its tokens, and then the scratch of its queue for collectives and
/// of those to and from each peer.
constexpr std::size_t token_bytes = OperationQueue::max_launched * sizeof(std::uint64_t);
constexpr std::size_t pinned_bytes(int ranks) {
  return token_bytes + (ranks + 2 * 2 * (ranks - 1)) * sizeof(Call);
}

class Handle final : public Work::Operation {
 public:
  Handle(std::shared_ptr<Dispatcher> dispatcher, std::shared_ptr<GroupState> group,
         std::shared_ptr<nccl::Operation> operation)
      : dispatcher_(std::move(dispatcher)),
        group_(std::move(group)),
        operation_(std::move(operation)) {}

  bool poll() override { return dispatcher_->poll(*group_, *operation_); }
  void wait() override { dispatcher_->wait(*group_, *operation_); }
  void order_before_compute() override { dispatcher_->order_before_compute(*group_, *operation_); }

 private:
  std::shared_ptr<Dispatcher> dispatcher_;
  std::shared_ptr<GroupState> group_;
  std::shared_ptr<nccl::Operation> operation_;
};

}  // namespace

NcclGroup::NcclGroup(std::shared_ptr<Dispatcher> dispatcher, const GroupOptions& options)
    : BasicGroup(options.rank, static_cast<int>(options.hosts.size())),
      dispatcher_(std::move(dispatcher)),
      state_(std::make_shared<GroupState>(GroupState{options})),
      scratch_(cuda::allocate_pinned(pinned_bytes(size()))) {
  dispatcher_->open(*state_);
  abort_on_stop_.emplace(options.stop, [this] { abort("it was told to stop"); });
}

NcclGroup::~NcclGroup() {
  // A stop must still reach the wait inside `close`, so its callback stays until the end.
  dispatcher_->close(*state_);
  abort_on_stop_.reset();
  closing_.request_stop();
  state_->queues.clear();
}

Work NcclGroup::start(const Request& request) {
  auto operation = dispatcher_->submit(*state_, queue_for(request.call), request);
  const auto deadline = operation->deadline;
  return {std::make_shared<Handle>(dispatcher_, state_, std::move(operation)), deadline};
}

OperationQueue& NcclGroup::queue_for(const Call& call) {
  const bool is_collective = call.is_collective();
  OperationQueue*& queue =
      is_collective ? queues_[{CallKind::barrier, 0}] : queues_[{call.kind, call.peer}];
  if (queue == nullptr) {
    queue =
        &dispatcher_->add_queue(*state_, is_collective ? collective_queue() : transfer_queue(call));
  }
  return *queue;
}

OperationQueue::Setup NcclGroup::collective_queue() {
  return {
      .place = {dispatcher_->gpu(), rank(), size()},
      .id = std::async(std::launch::deferred, [id = state_->options.id] { return id; }),
      .group_rank = rank(),
      .check_calls = state_->options.check_calls,
      .scratch = take_scratch(size()),
      .tokens = {reinterpret_cast<std::uint64_t*>(scratch_.get()), OperationQueue::max_launched}};
}

OperationQueue::Setup NcclGroup::transfer_queue(const Call& call) {
  const GroupOptions& options = state_->options;
  const bool sends = call.kind == CallKind::send;
  const auto key =
      concat(options.id, "/queue/", sends ? rank() : call.peer, '/', sends ? call.peer : rank());
  // Longer than the first transfer's own deadline, whose error says more.
  const auto limit = Clock::now() + 2 * options.timeout + std::chrono::seconds(1);
  const auto agree_on_id = [sends, key, limit, rendezvous = options.rendezvous,
                            stop = closing_.get_token()] {
    if (!sends) return rendezvous->get(key, limit, stop);
    auto id = create_unique_id();
    rendezvous->set(key, id);
    return id;
  };
  return {.place = {dispatcher_->gpu(), sends ? 0 : 1, 2, blocks_per_transfer},
          .id = std::async(std::launch::async, agree_on_id),
          .group_rank = rank(),
          .check_calls = options.check_calls,
          .scratch = take_scratch(2)};
}

// All from one allocation, because pinning memory may wait for the kernels in flight.
std::span<Call> NcclGroup::take_scratch(int ranks) {
  const std::span<Call> taken(
      reinterpret_cast<Call*>(scratch_.get() + token_bytes) + scratch_taken_, ranks);
  scratch_taken_ += taken.size();
  return taken;
}

}  // namespace troupe::comm::nccl

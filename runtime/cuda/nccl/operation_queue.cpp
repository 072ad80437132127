#include "runtime/cuda/nccl/operation_queue.hpp"

#include <algorithm>
#include <atomic>

#include "runtime/comm/error.hpp"

namespace troupe::comm::nccl {
namespace {

using Stage = Operation::Stage;

bool is_barrier(const Operation& operation) {
  return operation.request.call.kind == CallKind::barrier;
}

}  // namespace

void OperationQueue::push(std::shared_ptr<Operation> operation) {
  // Odd, so that no number of missing ones adds up to nothing.
  if (is_barrier(*operation)) operation->token = tokens_() | 1;
  operations_.push_back(std::move(operation));
}

void OperationQueue::advance(std::uint64_t& turn, Lock& lock) {
  if (is_aborting()) is_quiet_ = unlocked(lock, [this] { return communicator_.is_quiet(); });
  if (operations_.empty()) return;
  retire_complete(lock);
  while (launched_ < std::min(operations_.size(), max_launched)) {
    const std::shared_ptr<Operation> operation = operations_[launched_];
    const bool is_collective = operation->request.call.is_collective();
    if (operation->stage == Stage::queued) {
      if (is_collective && operation->turn != turn) return;
      if (is_barrier(*operation)) place_of_token(*operation) = operation->token;
    }
    const Stage next = unlocked(lock, [&] { return move_on(*operation); });
    if (is_aborted_ || std::exchange(operation->stage, next) == next) return;
    if (next != Stage::launched) continue;
    ++launched_;
    if (is_collective) ++turn;
  }
}

bool OperationQueue::holds_back_work() const {
  return launched_ < operations_.size() && operations_.back()->stage != Stage::launching;
}

void OperationQueue::withdraw_tokens() const {
  for (std::uint64_t& token : setup_.tokens) std::atomic_ref<std::uint64_t>{token}.store(0);
}

void OperationQueue::abort() {
  communicator_.abort();
  is_aborted_ = true;
  operations_.clear();
  launched_ = 0;
}

void OperationQueue::retire_complete(Lock& lock) {
  while (launched_ > 0) {
    const std::shared_ptr<Operation> oldest = operations_.front();
    const bool has_ended = unlocked(lock, [&] { return oldest->event->is_complete(); });
    if (is_aborted_) return;
    // A kernel that NCCL gave up on passes its event too, so look for an error afterwards.
    communicator_.check();
    if (!has_ended) return;
    if (is_barrier(*oldest) && place_of_token(*oldest) != oldest->token * setup_.place.size) {
      throw Error(Error::Kind::peer_failed, "a rank aborted before it reached a barrier");
    }
    oldest->stage = Stage::complete;
    operations_.pop_front();
    --launched_;
  }
}

std::uint64_t& OperationQueue::place_of_token(const Operation& barrier) const {
  return setup_.tokens[barrier.number % max_launched];
}

/// Gives the stage that the operation has reached.
Stage OperationQueue::move_on(const Operation& operation) {
  if (!is_ready()) return operation.stage;
  const Call& call = operation.request.call;
  cuda::Event& event = *operation.event;
  switch (operation.stage) {
    case Stage::queued:
      communicator_.stream().wait_for(event);
      setup_.check_calls ? announce(call) : launch(operation);
      return setup_.check_calls ? Stage::announcing : Stage::launching;
    case Stage::announcing:
      communicator_.stream().record(event);
      return Stage::comparing;
    case Stage::comparing:
      if (!event.is_complete()) return Stage::comparing;
      compare(call);
      launch(operation);
      return Stage::launching;
    default:
      communicator_.stream().record(event);
      return Stage::launched;
  }
}

bool OperationQueue::is_ready() {
  if (setup_.id.valid()) {
    if (setup_.id.wait_for(Clock::duration::zero()) == std::future_status::timeout) return false;
    communicator_.join(setup_.id.get());
  }
  return communicator_.is_settled();
}

// A collective's call goes to every rank; a transfer's goes from the sender to the receiver.
void OperationQueue::announce(const Call& call) {
  Call& own = setup_.scratch[setup_.place.rank];
  own = call;
  const auto kind = call.is_collective() ? CallKind::all_gather : call.kind;
  enqueue({.call = {.kind = kind, .count = sizeof(Call)},
           .input = reinterpret_cast<std::byte*>(&own),
           .output = reinterpret_cast<std::byte*>(setup_.scratch.data())});
}

void OperationQueue::compare(const Call& call) const {
  if (call.is_collective()) {
    check_match(setup_.scratch);
  } else if (call.kind == CallKind::recv) {
    check_match(call.peer, setup_.scratch.front(), setup_.group_rank, call);
  }
}

void OperationQueue::launch(const Operation& operation) {
  if (!is_barrier(operation)) return enqueue(operation.request);
  // NCCL has no barrier, but no rank gets a sum before all have given their part.
  auto* token = reinterpret_cast<std::byte*>(&place_of_token(operation));
  enqueue({{.kind = CallKind::all_reduce, .type = DataType::int64, .count = 1}, token, token});
}

void OperationQueue::enqueue(Request request) {
  if (!request.call.is_collective()) request.call.peer = 1 - setup_.place.rank;
  communicator_.call(request);
}

}  // namespace troupe::comm::nccl

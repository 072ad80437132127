#include "runtime/comm/nccl/lane.hpp"

#include <algorithm>

namespace troupe::comm::nccl {
namespace {

using Stage = Operation::Stage;

/// Once about a thousand entries wait in a stream, queuing one more blocks the host.
constexpr std::size_t max_launched = 128;

}  // namespace

void Lane::advance(std::uint64_t& turn) {
  if (operations_.empty() || !join()) return;
  retire_complete();
  while (launched_ < std::min(operations_.size(), max_launched) && communicator_.is_settled()) {
    if (!move_on(*operations_[launched_], turn)) break;
  }
}

bool Lane::holds_back_work() const {
  return launched_ < operations_.size() && operations_.back()->stage != Stage::launching;
}

void Lane::abort() {
  communicator_.abort();
  operations_.clear();
  launched_ = 0;
}

bool Lane::join() {
  if (communicator_.has_joined()) return true;
  if (setup_.id.wait_for(Clock::duration::zero()) == std::future_status::timeout) return false;
  communicator_.join(setup_.id.get());
  return true;
}

void Lane::retire_complete() {
  std::size_t ended = 0;
  while (ended < launched_ && operations_[ended]->event->is_complete()) ++ended;
  // A kernel that NCCL gave up on passes its event too, so look for an error afterwards.
  communicator_.is_settled();
  for (; ended > 0; --ended, --launched_) {
    operations_.front()->stage = Stage::complete;
    operations_.pop_front();
  }
}

bool Lane::move_on(Operation& operation, std::uint64_t& turn) {
  const Call& call = operation.request.call;
  cuda::Event& event = *operation.event;
  switch (operation.stage) {
    case Stage::queued:
      if (call.is_collective() && operation.turn != turn) return false;
      communicator_.stream().wait_for(event);
      if (setup_.check_calls) {
        announce(operation);
      } else {
        launch(operation);
      }
      return true;
    case Stage::announcing:
      communicator_.stream().record(event);
      operation.stage = Stage::comparing;
      return true;
    case Stage::comparing:
      if (!event.is_complete()) return false;
      compare(call);
      launch(operation);
      return true;
    case Stage::launching:
      communicator_.stream().record(event);
      operation.stage = Stage::launched;
      ++launched_;
      if (call.is_collective()) ++turn;
      return true;
    default:
      return false;
  }
}

// A collective's call goes to every rank; a transfer's goes from the sender to the receiver.
void Lane::announce(Operation& operation) {
  operation.stage = Stage::announcing;
  const Call& call = operation.request.call;
  Call& own = setup_.scratch[setup_.place.rank];
  own = call;
  const auto kind = call.is_collective() ? CallKind::all_gather : call.kind;
  enqueue({.call = {.kind = kind, .count = sizeof(Call)},
           .input = reinterpret_cast<std::byte*>(&own),
           .output = reinterpret_cast<std::byte*>(setup_.scratch.data())});
}

void Lane::compare(const Call& call) const {
  if (call.is_collective()) {
    check_match(setup_.scratch.first(setup_.place.size));
  } else if (call.kind == CallKind::recv) {
    check_match(call.peer, setup_.scratch.front(), setup_.group_rank, call);
  }
}

void Lane::launch(Operation& operation) {
  operation.stage = Stage::launching;
  if (operation.request.call.kind != CallKind::barrier) return enqueue(operation.request);
  // NCCL has no barrier, but no rank gets a sum before all have given their part.
  auto* spare = reinterpret_cast<std::byte*>(&setup_.scratch.back());
  enqueue({{.kind = CallKind::all_reduce, .count = 1}, spare, spare});
}

void Lane::enqueue(Request request) {
  if (!request.call.is_collective()) request.call.peer = 1 - setup_.place.rank;
  communicator_.call(request);
}

}  // namespace troupe::comm::nccl

#include "actors/sim/fabric.hpp"

namespace troupe::sim {
namespace {

constexpr int collective_stream = -1;

std::shared_ptr<Channel::Operation> operation_at(Channel& channel,
                                                 std::pair<int, std::int64_t> place) {
  auto& operation = channel.operations[place];
  if (!operation) operation = std::make_shared<Channel::Operation>();
  return operation;
}

void wake_all(Channel::Operation& operation) {
  for (Fiber* fiber : std::exchange(operation.waiting, {})) fiber->wake();
}

}  // namespace

void Port::close() {
  for (const auto& [id, use] : std::exchange(uses_, {})) {
    if (std::exchange(use.channel->is_broken, true)) continue;
    for (const auto& entry : use.channel->operations) wake_all(*entry.second);
  }
}

void Port::die() {
  is_dead_ = true;
  close();
  fiber_.wake();
}

Port::Pending Port::start_all_reduce(const std::string& id, int ranks, Sums values) {
  const auto [channel, place] = next_operation(id, collective_stream);
  const auto operation = operation_at(channel, place);
  operation->sums = {operation->sums.first + values.first, operation->sums.second + values.second};
  if (++operation->arrived == ranks) {
    wake_all(*operation);
    channel.operations.erase(place);
  }
  return {&channel, operation, ranks};
}

void Port::send(const std::string& id, int stream, std::uint64_t value) {
  const auto [channel, place] = next_operation(id, stream);
  const auto operation = operation_at(channel, place);
  operation->arrived = 1;
  operation->sums.first = value;
  wake_all(*operation);
}

std::uint64_t Port::receive(const std::string& id, int stream) {
  const auto [channel, place] = next_operation(id, stream);
  const std::uint64_t value = await(channel, *operation_at(channel, place), 1).first;
  channel.operations.erase(place);
  return value;
}

void Port::throw_if_stopped() const {
  if (is_dead_ || stop_.stop_requested()) throw PeerError("the group was aborted");
}

std::pair<Channel&, std::pair<int, std::int64_t>> Port::next_operation(const std::string& id,
                                                                       int stream) {
  wait_out_cut();
  throw_if_stopped();
  Use& use = uses_[id];
  if (!use.channel) use.channel = &fabric_[id];
  return {*use.channel, {stream, use.operations_begun[stream]++}};
}

Port::Sums Port::await(const Channel& channel, Channel::Operation& operation, int expected) {
  const auto throw_if_broken = [&] {
    throw_if_stopped();
    if (channel.is_broken) throw PeerError("a peer closed its connection");
  };
  if (operation.arrived < expected) operation.waiting.push_back(&fiber_);
  while (operation.arrived < expected) {
    throw_if_broken();
    fiber_.wait();
  }
  // The result is on its way, and may or may not get here ahead of any bad news.
  fiber_.sleep(up_to(reach_.longest_delay, random_));
  wait_out_cut();
  if (is_dead_ || random_() % 2 == 0) throw_if_broken();
  return operation.sums;
}

void Port::wait_out_cut() {
  while (reach_.is_cut) {
    throw_if_stopped();
    fiber_.wait();
  }
}

}  // namespace troupe::sim

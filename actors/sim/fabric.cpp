#include "actors/sim/fabric.hpp"

namespace troupe::sim {
namespace {

constexpr int collective_lane = -1;

std::shared_ptr<Channel::Meeting> meeting_at(Channel& channel, std::pair<int, std::int64_t> place) {
  auto& meeting = channel.meetings[place];
  if (!meeting) meeting = std::make_shared<Channel::Meeting>();
  return meeting;
}

void wake_all(Channel::Meeting& meeting) {
  for (Fiber* fiber : std::exchange(meeting.waiting, {})) fiber->wake();
}

}  // namespace

void Port::close() {
  for (const auto& [id, use] : std::exchange(uses_, {})) {
    if (std::exchange(use.channel->is_broken, true)) continue;
    for (const auto& entry : use.channel->meetings) wake_all(*entry.second);
  }
}

void Port::die() {
  is_dead_ = true;
  close();
  fiber_.wake();
}

Port::Sums Port::all_reduce(const std::string& id, int ranks, Sums values) {
  const auto [channel, place] = next_meeting(id, collective_lane);
  const auto meeting = meeting_at(channel, place);
  meeting->sums = {meeting->sums.first + values.first, meeting->sums.second + values.second};
  if (++meeting->arrived == ranks) {
    wake_all(*meeting);
    channel.meetings.erase(place);
  }
  return await(channel, *meeting, ranks);
}

void Port::send(const std::string& id, int lane, std::uint64_t value) {
  const auto [channel, place] = next_meeting(id, lane);
  const auto meeting = meeting_at(channel, place);
  meeting->arrived = 1;
  meeting->sums.first = value;
  wake_all(*meeting);
}

std::uint64_t Port::receive(const std::string& id, int lane) {
  const auto [channel, place] = next_meeting(id, lane);
  const std::uint64_t value = await(channel, *meeting_at(channel, place), 1).first;
  channel.meetings.erase(place);
  return value;
}

void Port::throw_if_stopped() const {
  if (is_dead_ || stop_.stop_requested()) throw PeerError("the group was aborted");
}

std::pair<Channel&, std::pair<int, std::int64_t>> Port::next_meeting(const std::string& id,
                                                                     int lane) {
  wait_out_cut();
  throw_if_stopped();
  Use& use = uses_[id];
  if (!use.channel) use.channel = &fabric_[id];
  return {*use.channel, {lane, use.meetings_held[lane]++}};
}

Port::Sums Port::await(const Channel& channel, Channel::Meeting& meeting, int expected) {
  const auto throw_if_broken = [&] {
    throw_if_stopped();
    if (channel.is_broken) throw PeerError("a peer closed its connection");
  };
  if (meeting.arrived < expected) meeting.waiting.push_back(&fiber_);
  while (meeting.arrived < expected) {
    throw_if_broken();
    fiber_.wait();
  }
  // The result is on its way, and may or may not get here ahead of any bad news.
  fiber_.sleep(up_to(reach_.longest_delay, random_));
  wait_out_cut();
  if (is_dead_ || random_() % 2 == 0) throw_if_broken();
  return meeting.sums;
}

void Port::wait_out_cut() {
  while (reach_.is_cut) {
    throw_if_stopped();
    fiber_.wait();
  }
}

}  // namespace troupe::sim

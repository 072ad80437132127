// When NCCL's kernels are launched and run, and the rules that involve several ranks.

#include "tests/gpu/stand_in/communicator.hpp"

#include <algorithm>
#include <numeric>

#include "tests/gpu/stand_in/state.hpp"

using namespace troupe::stand_in;

namespace {

/// What a rank can hand its peers without waiting for any of them.
constexpr std::size_t message_bytes = 64;

}  // namespace

std::set<ncclComm*>& troupe::stand_in::open_communicators() {
  static std::set<ncclComm*> open;
  return open;
}

void ncclComm::call(const Kernel& kernel, cudaStream_t stream) {
  Channel channel = collectives;
  if (kernel.pattern == Pattern::send) channel = {rank, kernel.root};
  if (kernel.pattern == Pattern::recv) channel = {kernel.root, rank};
  const std::uint64_t number = calls[channel]++;
  const auto meeting = meet(kernel, channel, number);
  meetings.push_back(meeting);
  check_opposing_send(kernel);

  job_stream = stream;
  stream->awaits_launch = true;
  job = [this, meeting, stream, connects = number == 0] {
    if (connects && meeting->calls.size() < meeting->ranks.size()) return false;
    launch(meeting, stream);
    return true;
  };
}

bool ncclComm::has_lost_a_peer() const {
  const auto has_gone = [](const ncclComm* member) { return member && member->released; };
  const auto& members = clique->members;
  if (std::count(members.begin(), members.end(), nullptr) > 0) {
    return std::any_of(members.begin(), members.end(), has_gone);
  }
  return std::any_of(meetings.begin(), meetings.end(), [&](const auto& meeting) {
    return std::any_of(meeting->ranks.begin(), meeting->ranks.end(), [&](int peer) {
      return has_gone(members[peer]) && !meeting->finished.contains(peer);
    });
  });
}

std::shared_ptr<Meeting> ncclComm::meet(const Kernel& kernel, Channel channel,
                                        std::uint64_t number) {
  auto& slot = clique->awaiting_calls[{channel, number}];
  if (!slot) {
    slot = std::make_shared<Meeting>();
    slot->ranks = {channel.first, channel.second};
    if (channel == collectives) {
      slot->ranks.resize(size());
      std::iota(slot->ranks.begin(), slot->ranks.end(), 0);
    }
  } else if (!kernel.matches(slot->calls.begin()->second)) {
    breach(Rule::calls_must_match, "ranks disagree on an operation, count, type or root");
    slot->mismatched = true;
  }
  auto meeting = slot;
  meeting->calls.emplace(rank, kernel);
  if (meeting->calls.size() == meeting->ranks.size()) {
    clique->awaiting_calls.erase({channel, number});
  }
  return meeting;
}

void ncclComm::launch(const std::shared_ptr<Meeting>& meeting, cudaStream_t stream) {
  const Kernel& kernel = meeting->calls.at(rank);
  if (!kernel.is_transfer()) check_launch_order(*meeting);
  ++state().counts.kernels_in_flight;
  stream->tasks.emplace_back([this, meeting, kernel, started = false, steps = 0]() mutable {
    if (!released) {
      if (meetings.front() != meeting) return false;
      if (!std::exchange(started, true)) meeting->exchange.start(kernel, rank, size());
      const bool all_are_in = meeting->exchange.started() == meeting->ranks.size();
      if (!all_are_in || meeting->mismatched || has_lost_a_peer()) return false;
    }
    if (++steps < kernel_steps) return false;
    if (released) {
      if (!state().conditions.lost_peers_are_noticed) give_up(*meeting, kernel, started);
      poison_output(kernel, rank, size());
    } else {
      meeting->exchange.finish(kernel, rank, size());
      if (meeting->is_spoiled) poison_output(kernel, rank, size());
      const Bytes& input = meeting->exchange.input_of(rank);
      if (input.size() <= message_bytes) last_message = input;
      meeting->finished.insert(rank);
      meetings.pop_front();
    }
    --state().counts.kernels_in_flight;
    return true;
  });
}

// An abort only ends a kernel's waits. It goes on to send whatever it has, and to signal that.
void ncclComm::give_up(Meeting& meeting, Kernel kernel, bool has_started) {
  const std::size_t bytes = kernel.input_bytes(rank, size());
  const bool is_old = state().conditions.aborts_send_old_data && last_message.size() == bytes;
  if (is_old) kernel.input = last_message.data();
  if (is_old || !has_started) meeting.exchange.start(kernel, rank, size());
  meeting.is_spoiled |= bytes > message_bytes;
  meeting.finished.insert(rank);
}

void ncclComm::check_launch_order(Meeting& meeting) {
  for (const ncclComm* other : open_communicators()) {
    if (other->gpu != gpu || other == this) continue;
    const auto before = meeting.launched_before.emplace(other->clique, other->collectives_launched);
    if (before.first->second != other->collectives_launched) {
      breach(Rule::one_launch_order, "two ranks launched two communicators' work in other orders");
    }
  }
  ++collectives_launched;
}

void ncclComm::check_opposing_send(const Kernel& kernel) const {
  if (kernel.pattern != Pattern::send || meetings.back()->calls.size() == 2) return;
  const auto& theirs = clique->members[kernel.root]->meetings;
  const bool opposed = std::any_of(theirs.begin(), theirs.end(), [&](const auto& meeting) {
    const Kernel& other = meeting->calls.at(kernel.root);
    return other.pattern == Pattern::send && other.root == rank && meeting->calls.size() == 1;
  });
  if (opposed) breach(Rule::no_opposing_sends, "each of two sends is ahead of the other's receive");
}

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
  const auto match = meet(kernel, channel, number);
  matches.push_back(match);
  check_opposing_send(kernel);

  job_stream = stream;
  stream->awaits_launch = true;
  job = [this, match, stream, connects = number == 0] {
    if (connects && match->calls.size() < match->ranks.size()) return false;
    launch(match, stream);
    return true;
  };
}

bool ncclComm::has_lost_a_peer() const {
  const auto has_gone = [](const ncclComm* member) { return member && member->released; };
  const auto& members = clique->members;
  if (std::count(members.begin(), members.end(), nullptr) > 0) {
    return std::any_of(members.begin(), members.end(), has_gone);
  }
  return std::any_of(matches.begin(), matches.end(), [&](const auto& match) {
    return std::any_of(match->ranks.begin(), match->ranks.end(), [&](int peer) {
      return has_gone(members[peer]) && !match->finished.contains(peer);
    });
  });
}

std::shared_ptr<Match> ncclComm::meet(const Kernel& kernel, Channel channel, std::uint64_t number) {
  auto& slot = clique->awaiting_calls[{channel, number}];
  if (!slot) {
    slot = std::make_shared<Match>();
    slot->ranks = {channel.first, channel.second};
    if (channel == collectives) {
      slot->ranks.resize(size());
      std::iota(slot->ranks.begin(), slot->ranks.end(), 0);
    }
  } else if (!kernel.matches(slot->calls.begin()->second)) {
    breach(Rule::calls_must_match, "ranks disagree on an operation, count, type or root");
    slot->mismatched = true;
  }
  auto match = slot;
  match->calls.emplace(rank, kernel);
  if (match->calls.size() == match->ranks.size()) {
    clique->awaiting_calls.erase({channel, number});
  }
  return match;
}

void ncclComm::launch(const std::shared_ptr<Match>& match, cudaStream_t stream) {
  const Kernel& kernel = match->calls.at(rank);
  if (!kernel.is_transfer()) check_launch_order(*match);
  ++state().counts.kernels_in_flight;
  stream->tasks.emplace_back([this, match, kernel, started = false, steps = 0]() mutable {
    if (!released) {
      if (matches.front() != match) return false;
      if (!std::exchange(started, true)) match->exchange.start(kernel, rank, size());
      const bool all_are_in = match->exchange.started() == match->ranks.size();
      if (!all_are_in || match->mismatched || has_lost_a_peer()) return false;
    }
    if (++steps < kernel_steps) return false;
    if (released) {
      if (!state().conditions.lost_peers_are_noticed) give_up(*match, kernel, started);
      poison_output(kernel, rank, size());
    } else {
      match->exchange.finish(kernel, rank, size());
      if (match->is_spoiled) poison_output(kernel, rank, size());
      const Bytes& input = match->exchange.input_of(rank);
      if (input.size() <= message_bytes) last_message = input;
      match->finished.insert(rank);
      matches.pop_front();
    }
    --state().counts.kernels_in_flight;
    return true;
  });
}

// An abort only ends a kernel's waits. It goes on to send whatever it has, and to signal that.
void ncclComm::give_up(Match& match, Kernel kernel, bool has_started) {
  const std::size_t bytes = kernel.input_bytes(rank, size());
  const bool is_old = state().conditions.aborts_send_old_data && last_message.size() == bytes;
  if (is_old) kernel.input = last_message.data();
  if (is_old || !has_started) match.exchange.start(kernel, rank, size());
  match.is_spoiled |= bytes > message_bytes;
  match.finished.insert(rank);
}

void ncclComm::check_launch_order(Match& match) {
  for (const ncclComm* other : open_communicators()) {
    if (other->gpu != gpu || other == this) continue;
    const auto before = match.launched_before.emplace(other->clique, other->collectives_launched);
    if (before.first->second != other->collectives_launched) {
      breach(Rule::one_launch_order, "two ranks launched two communicators' work in other orders");
    }
  }
  ++collectives_launched;
}

void ncclComm::check_opposing_send(const Kernel& kernel) const {
  if (kernel.pattern != Pattern::send || matches.back()->calls.size() == 2) return;
  const auto& theirs = clique->members[kernel.root]->matches;
  const bool opposed = std::any_of(theirs.begin(), theirs.end(), [&](const auto& match) {
    const Kernel& other = match->calls.at(kernel.root);
    return other.pattern == Pattern::send && other.root == rank && match->calls.size() == 1;
  });
  if (opposed) breach(Rule::no_opposing_sends, "each of two sends is ahead of the other's receive");
}

#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <vector>

#include "tests/gpu/stand_in/kernel.hpp"

namespace troupe::stand_in {

struct Clique;

/// One operation, as all its ranks see it.
struct Match {
  std::vector<int> ranks;
  std::map<int, Kernel> calls;  ///< by rank
  bool mismatched = false;      ///< then it never ends
  bool is_spoiled = false;      ///< by an aborted kernel: the others end well, with garbage
  Exchange exchange;
  std::set<int> finished;
  /// How many collectives of each clique the ranks that launched this one had launched before.
  std::map<const Clique*, std::uint64_t> launched_before;
};

/// Sender and receiver, or `collectives`: calls match in order within one.
using Channel = std::pair<int, int>;
inline constexpr Channel collectives{-1, -1};

/// The communicators made from one id.
struct Clique {
  std::vector<ncclComm*> members;  ///< by rank; null until joined
  std::map<std::pair<Channel, std::uint64_t>, std::shared_ptr<Match>> awaiting_calls;
  bool shares_a_gpu = false;
};

}  // namespace troupe::stand_in

struct ncclComm {
  using Match = troupe::stand_in::Match;

  troupe::stand_in::Clique* clique = nullptr;
  int rank = 0;
  int gpu = 0;
  bool occupied = false;  ///< by a thread
  bool released = false;  ///< aborted or destroyed; it stays, so that later use can be told
  ncclResult_t error = ncclSuccess;

  /// What the call in progress has left to do. It moves on only when this rank polls.
  std::function<bool()> job;
  bool job_was_polled = false;
  cudaStream_t job_stream = nullptr;

  std::map<troupe::stand_in::Channel, std::uint64_t> calls;
  std::uint64_t collectives_launched = 0;
  troupe::stand_in::Bytes last_message;  ///< the input of the last small operation that ended well
  /// Called and not ended, in order: kernels of one communicator run one after the other.
  std::deque<std::shared_ptr<Match>> matches;

  int size() const { return static_cast<int>(clique->members.size()); }

  /// Begins the call, which leaves a job.
  void call(const troupe::stand_in::Kernel& kernel, cudaStream_t stream);
  /// Whether it waits for a rank that has gone.
  bool has_lost_a_peer() const;

 private:
  std::shared_ptr<Match> meet(const troupe::stand_in::Kernel& kernel,
                              troupe::stand_in::Channel channel, std::uint64_t number);
  void launch(const std::shared_ptr<Match>& match, cudaStream_t stream);
  void give_up(Match& match, troupe::stand_in::Kernel kernel, bool has_started);
  void check_launch_order(Match& match);
  void check_opposing_send(const troupe::stand_in::Kernel& kernel) const;
};

namespace troupe::stand_in {

/// Those that are not released.
std::set<ncclComm*>& open_communicators();

}  // namespace troupe::stand_in

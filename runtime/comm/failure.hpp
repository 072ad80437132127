#pragma once

// The wording of a group's errors. Each names the rank that saw the fault, so that it stays true
// when it is passed on to the other ranks.

#include <array>
#include <chrono>
#include <span>
#include <string>
#include <string_view>

#include "runtime/comm/call.hpp"
#include "runtime/comm/error.hpp"
#include "runtime/comm/work.hpp"

namespace troupe::comm {

/// "rank 2", "ranks 2, 5".
std::string name_ranks(std::span<const int> ranks);

Error aborted_error(int rank, std::string_view reason);
Error mismatch_error(int rank, const Call& call, int other_rank, const Call& other_call);
Error lost_peer_error(int rank, int peer);
/// `cause` is, for example, "rank 2 never arrived".
Error timeout_error(int rank, const Call& call, std::chrono::milliseconds timeout,
                    std::string_view cause);

/// What a call returns once its group has ended.
Work failed_work(const Error& error);

/// An error as plain bytes, for a failing rank to leave to its peers.
class LastWords {
 public:
  LastWords() = default;
  explicit LastWords(const Error& error);

  /// The same error as a peer reports it: another rank's abort is a failed peer.
  Error heard() const;

 private:
  Error::Kind kind_ = Error::Kind::peer_failed;
  std::array<char, 500> text_ = {};
};

}  // namespace troupe::comm

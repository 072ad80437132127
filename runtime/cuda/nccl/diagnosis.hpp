#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <future>
#include <map>
#include <optional>
#include <stop_token>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/error.hpp"
#include "runtime/comm/failure.hpp"

namespace troupe::comm::nccl {

/// What one rank knows when its group fails.
struct Failure {
  Error error;
  /// For a collective that timed out, its number; `error` then stops short of naming a rank.
  std::optional<std::uint64_t> stalled;
  /// Thrown in place of `error` where the fault is this process's own.
  std::exception_ptr own_fault;
};

/// Finds out why a group failed, since NCCL tells neither who is missing nor why a peer left.
/// Every rank that fails leaves a note at the rendezvous, and those in doubt read the others'.
class Diagnosis {
 public:
  /// Leaves this rank's note, in the background. It had called `collectives` collectives.
  Diagnosis(GroupOptions options, Failure failure, std::uint64_t collectives,
            std::chrono::milliseconds window);

  /// Ends the wait for other ranks' notes, with `error` as the answer. For one thread at a time.
  void cut_short(const Error& error);

  /// Throws the best explanation there is, the same each time. The first call may take the window.
  [[noreturn]] void raise();

 private:
  struct Note {
    std::uint64_t collectives = 0;
    std::optional<std::uint64_t> stalled;
    LastWords words;
    bool is_first_cause = false;
  };
  using Notes = std::map<int, Note>;

  std::string key_of(int rank) const;
  Error investigate();
  std::optional<Note> read_note(int rank) const;
  Error name_the_absent(const Note& timeout, const Notes& notes) const;

  GroupOptions options_;
  Failure failure_;
  Note note_;
  Clock::time_point closes_at_;
  std::stop_source interruption_;
  std::optional<Error> interrupted_by_;
  std::optional<Error> verdict_;
  std::future<void> note_left_;
};

}  // namespace troupe::comm::nccl

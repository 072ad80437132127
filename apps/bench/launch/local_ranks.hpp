#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

#include "apps/bench/launch/fork_rendezvous.hpp"
#include "messages/errors.hpp"

namespace troupe::bench {

/// Ranks as child processes on this host. They die with this object, and with this process.
class LocalRanks {
 public:
  using Body = std::function<void(int rank, const std::shared_ptr<comm::Rendezvous>& rendezvous)>;

  struct Ending {
    int rank;
    ExitStatus status;
    std::string cause;  ///< what the body threw, or the signal; empty if it ended well
  };

  /// Forks, so the caller must have no other thread.
  LocalRanks(int count, const Body& body);
  LocalRanks(const LocalRanks&) = delete;
  LocalRanks& operator=(const LocalRanks&) = delete;
  ~LocalRanks();

  comm::Rendezvous& rendezvous() { return *rendezvous_; }
  void signal(int rank, int number) const;

  /// Blocks until one more rank has ended. Empty when none is left.
  std::optional<Ending> next_ending();
  /// Blocks until all have ended well, or one has not.
  std::optional<Ending> first_failure();

 private:
  void kill_all();

  std::shared_ptr<ForkRendezvous> rendezvous_ = std::make_shared<ForkRendezvous>();
  std::vector<pid_t> processes_;  // by rank; 0 once it has ended
};

}  // namespace troupe::bench

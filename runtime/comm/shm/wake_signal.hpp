#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace troupe::comm::shm {

/// Lets processes sleep until something changes in their segment. It is not a lock: a process
/// that dies or freezes at any point costs the others one needless system call at most.
class WakeSignal {
 public:
  using Ticket = std::uint32_t;

  /// Call this, then look for work once more, then `sleep`: no notification in between is lost.
  Ticket listen() { return word_.fetch_or(listening) | listening; }
  void sleep(Ticket ticket, std::chrono::microseconds limit);

  /// Call this after a sequentially consistent store. It is one load unless somebody listens.
  void notify() {
    if (const auto word = word_.load(); (word & listening) != 0) wake(word);
  }

 private:
  /// The lowest bit of the word. The rest counts notifications.
  static constexpr std::uint32_t listening = 1;

  void wake(std::uint32_t word);

  std::atomic<std::uint32_t> word_;
};

/// How a thread passes the time until it is worth sleeping.
class Backoff {
 public:
  /// Pauses briefly, giving the core to any thread that wants it. False once it is time to sleep.
  bool pause();
  void reset() { pauses_ = 0; }

 private:
  int pauses_ = 0;
  std::chrono::steady_clock::time_point yielding_since_;
};

}  // namespace troupe::comm::shm

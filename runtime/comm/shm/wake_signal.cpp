#include "runtime/comm/shm/wake_signal.hpp"

#include <climits>
#include <ctime>
#include <thread>

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/comm/work.hpp"

namespace troupe::comm::shm {
namespace {

using namespace std::chrono_literals;

/// A peer on another core usually answers within these: a few microseconds.
constexpr int spins = 40;
/// Waking a sleeping core takes tens of microseconds, which is small only after a wait this long.
constexpr auto yielding_time = 1ms;
/// A yield to a thread that computes loses a whole time slice, whereas a sleeper is woken at once.
/// So after one slow yield, this thread sleeps instead for a while.
constexpr auto slow_yield = 500us;
constexpr auto crowded_time = 20ms;
thread_local Clock::time_point crowded_until;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

void WakeSignal::sleep(Ticket ticket, std::chrono::microseconds limit) {
  const timespec timeout = {limit / 1s, limit % 1s / 1ns};
  ::syscall(SYS_futex, &word_, FUTEX_WAIT, ticket, &timeout);
}

void WakeSignal::wake(std::uint32_t word) {
  // Adding one clears the bit and counts the notification. If that fails, another has just come.
  if (word_.compare_exchange_strong(word, word + 1)) {
    ::syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX);
  }
}

bool Backoff::pause() {
  if (pauses_ < spins) {
    ++pauses_;
    relax();
    return true;
  }
  const auto before = Clock::now();
  if (pauses_ == spins) {
    ++pauses_;
    yielding_since_ = before;
  }
  if (before < crowded_until || before - yielding_since_ > yielding_time) return false;
  std::this_thread::yield();
  if (const auto after = Clock::now(); after - before > slow_yield) {
    crowded_until = after + crowded_time;
  }
  return true;
}

}  // namespace troupe::comm::shm

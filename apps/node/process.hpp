#pragma once

// What the processes of all roles share.

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <utility>

#include <unistd.h>

#include "messages/protocol.hpp"
#include "runtime/cluster/launcher.hpp"
#include "runtime/os/host.hpp"
#include "runtime/os/signals.hpp"
#include "runtime/scheduler/report/log.hpp"

namespace troupe::apps {

inline void log(const std::string& text) { std::cerr << report::log_line(text); }

/// Leaves at once. Unwinding would wait for threads that may be deep in a computation, and all that
/// a process holds, shared memory included, ends with it.
[[noreturn]] inline void exit_now(ExitStatus status) {
  std::cout.flush();
  std::fflush(nullptr);
  std::_Exit(static_cast<int>(status));
}

/// A launcher that restarts whatever fails would undo a user's stop.
inline ExitStatus status_for_launcher(ExitStatus status, const std::string& reason) {
  const bool was_asked = status == ExitStatus::stopped && reason.starts_with(stop_command);
  return was_asked && cluster::restarts_on_failure(cluster::own_environment) ? ExitStatus::done
                                                                             : status;
}

/// A stop, from an agent that is stopping: the worker leaves a vacancy, for when that is back.
inline constexpr int withdrawal_signal = SIGUSR1;

/// Turns signals into stop requests.
class StopSignals {
 public:
  /// What a signal does until there is a receiver. It is kept where others may hold unsaved state.
  enum class Early { ends_process, is_kept };

  /// The one object. The first call must come before any other thread starts.
  static StopSignals& instance(Early early = Early::ends_process) {
    static auto* const signals = new StopSignals(early);  // its thread never ends
    return *signals;
  }

  /// The one that waits for them.
  pthread_t thread() const { return thread_; }

  void deliver_to(std::function<void(const stop_request&)> receiver) {
    const std::scoped_lock lock(mutex_);
    receiver_ = std::move(receiver);
    if (held_) receiver_(*std::exchange(held_, std::nullopt));
  }

 private:
  explicit StopSignals(Early early) {
    sigset_t signals = os::stop_signals();
    ::sigaddset(&signals, withdrawal_signal);
    thread_ = os::handle_signals(signals, [this, early](int signal) {
      const std::scoped_lock lock(mutex_);
      const stop_request request{ExitStatus::stopped, "received " + os::signal_name(signal),
                                 signal == withdrawal_signal};
      if (receiver_) return receiver_(request);
      if (early == Early::ends_process) exit_now(ExitStatus::stopped);
      held_ = request;
    });
  }

  pthread_t thread_;
  std::mutex mutex_;
  std::function<void(const stop_request&)> receiver_;
  std::optional<stop_request> held_;
};

inline Member this_process(const std::string& role) {
  std::random_device entropy;
  return {.id = MemberId{entropy()} << 32 | entropy(),
          .role = role,
          .host = os::host_name(),
          .local_index = ::getpid(),
          .pid = ::getpid(),
          .cores = os::usable_cores(),
          .site = {.machine = os::machine_id(),
                   .core_set = os::core_set_id(),
                   .memory_bytes = os::usable_memory_bytes(),
                   .shares_memory = os::usable_memory_bytes() == os::memory_bytes()}};
}

/// By then the lease has long decided, and a fresh connection gets through sooner than TCP's
/// retries.
inline std::chrono::duration<double> longest_outage(double lease_seconds) {
  return std::chrono::duration<double>(std::max(10.0, 2 * lease_seconds));
}

}  // namespace troupe::apps

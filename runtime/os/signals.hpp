#pragma once

#include <csignal>
#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <utility>

namespace troupe::os {

/// SIGINT, SIGTERM, and SIGHUP unless that is ignored, as under nohup.
inline sigset_t stop_signals() {
  sigset_t set;
  ::sigemptyset(&set);
  ::sigaddset(&set, SIGINT);
  ::sigaddset(&set, SIGTERM);
  struct sigaction on_hangup {};
  ::sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) ::sigaddset(&set, SIGHUP);
  return set;
}

/// Has `handler` called with the number of each of these signals, on an ordinary thread of its
/// own. Call it before any other thread starts, since they must inherit its mask.
inline pthread_t handle_signals(const sigset_t& set, std::function<void(int)> handler) {
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  std::thread thread([set, handler = std::move(handler)] {
    for (int signal = 0; ::sigwait(&set, &signal) == 0;) handler(signal);
  });
  const pthread_t handle = thread.native_handle();
  thread.detach();
  return handle;
}

/// "SIGTERM".
inline std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name ? std::string("SIG") + name : "signal " + std::to_string(signal);
}

}  // namespace troupe::os

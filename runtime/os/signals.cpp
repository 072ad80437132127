#include "runtime/os/signals.hpp"

#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

namespace troupe::os {

void handle_signals(std::initializer_list<int> signals, std::function<void(int)> handler) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) ::sigaddset(&set, signal);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  std::thread([set, handler = std::move(handler)] {
    for (int signal = 0; ::sigwait(&set, &signal) == 0;) handler(signal);
  }).detach();
}

std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name ? std::string("SIG") + name : "signal " + std::to_string(signal);
}

}  // namespace troupe::os

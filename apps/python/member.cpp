#include "apps/python/member.hpp"

#include <algorithm>
#include <thread>

#include <unistd.h>

#include "apps/cli.hpp"
#include "apps/node/process.hpp"

namespace troupe::apps {
namespace {

// For the handler, which may use nothing else.
std::atomic<int> owner_pid;
std::atomic<int> supervisor_pid;
std::atomic<pthread_t> waiting_thread;

void pass_signal_on(int signal) {
  const int earlier_error = errno;
  if (::getpid() != owner_pid) {  // a fork of the script's
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  } else if (supervisor_pid > 0) {
    ::kill(supervisor_pid, signal);
  } else {
    ::pthread_kill(waiting_thread, signal);
  }
  errno = earlier_error;
}

}  // namespace

ScriptSignals::ScriptSignals(int supervisor) {
  sigset_t signals = os::stop_signals();
  owner_pid = ::getpid();
  supervisor_pid = supervisor;
  if (supervisor == 0) {
    waiting_thread = StopSignals::instance().thread();
    ::sigaddset(&signals, withdrawal_signal);
  }
  struct sigaction action {};
  action.sa_handler = pass_signal_on;
  action.sa_flags = SA_RESTART;
  for (int signal = 1; signal < SIGRTMIN; ++signal) {
    if (::sigismember(&signals, signal) == 1) ::sigaction(signal, &action, &earlier_[signal]);
  }
  // A supervisor starts its workers with these blocked, which the script's children would inherit.
  ::sigaddset(&signals, SIGCHLD);
  ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

ScriptSignals::~ScriptSignals() {
  for (const auto& [signal, action] : earlier_) ::sigaction(signal, &action, nullptr);
}

void start_member(std::vector<std::string> words, const MemberHost& host,
                  std::function<void(ExitStatus)> on_end) {
  std::thread([words = std::move(words), &host, on_end = std::move(on_end)]() mutable {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);  // also in the actors' threads
    words.insert(words.begin(), "troupe");
    std::vector<char*> pointers(words.size());
    std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
    on_end(ExitStatus{guard([&] {
      NodeArguments arguments =
          parse_node_arguments(static_cast<int>(pointers.size()), pointers.data()).value();
      arguments.host = &host;
      return arguments.role == Role::automatic ? run_automatic(arguments) : run_member(arguments);
    })});
  }).detach();
}

}  // namespace troupe::apps

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <deque>
#include <iostream>
#include <sstream>

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "apps/node/roles.hpp"
#include "messages/fields.hpp"
#include "messages/text.hpp"
#include "runtime/os/child.hpp"
#include "runtime/os/host.hpp"
#include "runtime/os/signals.hpp"

namespace troupe::apps {
namespace {

using Clock = std::chrono::steady_clock;

/// How long the others get to end by themselves, once one process has ended or a stop was asked
/// for.
constexpr std::chrono::seconds grace{5};

os::Descriptor open_signals() {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, exit statuses are thrown away
  sigset_t set = os::stop_signals();
  ::sigaddset(&set, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
  os::Descriptor signals(::signalfd(-1, &set, SFD_CLOEXEC));
  if (signals.number() < 0) os::throw_system_error("signalfd");
  return signals;
}

/// The scheduler reads the job, speaks to the user and decides how the job ends. This only starts
/// processes, passes signals on, and speaks for those that died before the scheduler knew them.
class Supervisor {
 public:
  explicit Supervisor(const NodeArguments& arguments) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_system_error("pipe");
    announcements_ = os::Descriptor(ends[0]);
    const os::Descriptor write_end(ends[1]);
    std::vector<std::string> words = {"--role",   "scheduler",   "--job",         arguments.job,
                                      "--listen", "127.0.0.1:0", "--announce-to", concat(ends[1])};
    for (const std::string& assignment : arguments.overrides)
      words.push_back("--set=" + assignment);
    if (arguments.overwrite) words.emplace_back("--overwrite");
    scheduler_.emplace(os::ChildOptions{program_, words, -1, ends[1]});
  }

  ExitStatus run() {
    while (!scheduler_->has_ended()) {
      const auto dead = std::ranges::find_if(workers_, &os::Child::has_ended);
      if (dead != workers_.end() && dead->exit_status() != 0) start_grace();
      if (wait()) continue;
      if (stop_signal_ != 0) {
        std::cerr << concat("stopped: the scheduler did not end within ", grace.count(),
                            " s, and is killed\n");
        return ExitStatus::stopped;
      }
      const auto index = dead - workers_.begin();
      return fail(concat("worker ", index, " (pid ", dead->pid(), ") ", dead->fate(), "; see ",
                         printable(log_of(index).string())));
    }
    if (!scheduler_->exit_status()) {
      return fail(concat("the scheduler (pid ", scheduler_->pid(), ") ", scheduler_->fate()));
    }
    return ExitStatus{*scheduler_->exit_status()};
  }

 private:
  /// Waits for something to happen, and tells whether it did before the grace ran out.
  bool wait() {
    std::array<pollfd, 2> watched = {
        {{signals_.number(), POLLIN}, {announcements_.number(), POLLIN}}};
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    const int timeout_ms = in_grace_ ? std::max(0, static_cast<int>(left.count())) : -1;
    if (::poll(watched.data(), watched.size(), timeout_ms) == 0) return false;
    if (watched[0].revents != 0) take_signal();
    if (watched[1].revents != 0) start_workers();
    return true;
  }

  void take_signal() {
    signalfd_siginfo signal{};
    if (::read(signals_.number(), &signal, sizeof signal) < 0 || signal.ssi_signo == SIGCHLD)
      return;
    stop_signal_ = static_cast<int>(signal.ssi_signo);
    scheduler_->signal(stop_signal_);
    start_grace();
  }

  void start_grace() {
    if (!std::exchange(in_grace_, true)) deadline_ = Clock::now() + grace;
  }

  void start_workers() {
    std::istringstream fields(os::read_all(std::exchange(announcements_, os::Descriptor())));
    std::apply([&](auto&... field) { (std::getline(fields, field, '\0'), ...); }, fields_of(job_));
    if (!fields || stop_signal_ != 0) return;  // the scheduler has nothing to run, and says why
    for (int index = 0; index < std::stoi(job_.workers); ++index) {
      const os::OutputFile log(log_of(index), os::OutputFile::Mode::append);
      workers_.emplace_back(
          os::ChildOptions{program_,
                           {"--role", "worker", "--scheduler", job_.address, "--digest",
                            job_.job_digest, "--local-index", concat(index)},
                           log.descriptor()});
    }
  }

  os::Path log_of(std::ptrdiff_t index) const {
    return os::Path(job_.logs) / concat("worker-", index, ".log");
  }

  static ExitStatus fail(const std::string& cause) {
    std::cerr << "error: " + cause + '\n';
    return ExitStatus::failed;
  }

  const os::Path program_ = os::own_program();
  const os::Descriptor signals_ = open_signals();
  os::Descriptor announcements_;
  Announcement job_;
  std::deque<os::Child> workers_;
  std::optional<os::Child> scheduler_;  // killed first, so that it does not report the others
  int stop_signal_ = 0;
  bool in_grace_ = false;
  Clock::time_point deadline_;
};

}  // namespace

ExitStatus run_local(const NodeArguments& arguments) { return Supervisor(arguments).run(); }

}  // namespace troupe::apps

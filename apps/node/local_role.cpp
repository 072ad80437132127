#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <iostream>
#include <map>

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "apps/node/bulletin.hpp"
#include "apps/node/roles.hpp"
#include "messages/overloaded.hpp"
#include "messages/text.hpp"
#include "runtime/control/crew.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/os/child.hpp"
#include "runtime/os/host.hpp"
#include "runtime/os/signals.hpp"

namespace troupe::apps {
namespace {

using Clock = std::chrono::steady_clock;

/// How long the scheduler gets to end, beyond the time that it may take to save.
constexpr std::chrono::seconds time_to_end{5};
/// A launcher may send one signal twice, to us and to our group. A user's second comes later.
constexpr std::chrono::seconds shortest_repeat{1};

os::Descriptor open_signals() {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, exit statuses are thrown away
  sigset_t set = os::stop_signals();
  ::sigaddset(&set, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &set, nullptr);
  os::Descriptor signals(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
  if (signals.number() < 0) os::throw_system_error("signalfd");
  return signals;
}

/// The scheduler reads the job, speaks to the user and decides how the job ends. This only keeps it
/// and the workers that it asks for running, and passes signals on.
class Supervisor {
 public:
  explicit Supervisor(const NodeArguments& arguments) : arguments_(arguments) { start_scheduler(); }

  ExitStatus run() {
    while (!outcome_) {
      wait();
      take_signals();
      // Who has ended is noted first: what the scheduler said before that then comes before it.
      const std::vector<int> ended = ended_workers();
      const bool scheduler_has_ended = scheduler_->has_ended();
      take_bulletins();
      for (const int pid : ended) bury_worker(pid);
      if (scheduler_has_ended) bury_scheduler();
      if (!outcome_ && !stop_time_) start_workers();
    }
    return *outcome_;
  }

 private:
  struct Worker {
    Worker(const os::ChildOptions& options, os::Path log) : child(options), log(std::move(log)) {}

    os::Child child;
    os::Path log;
  };

  void wait() {
    std::array<pollfd, 2> watched = {
        {{signals_.number(), POLLIN}, {bulletins_.descriptor(), POLLIN}}};
    int timeout_ms = -1;
    if (stop_time_) {
      const std::chrono::duration<double> grace(job_ ? job_->grace_seconds : 0);
      const auto left = *stop_time_ + grace + time_to_end - Clock::now();
      timeout_ms = static_cast<int>(std::clamp(left / std::chrono::milliseconds(1), 0.0, 1e9));
    }
    if (::poll(watched.data(), watched.size(), timeout_ms) == 0) {
      end(ExitStatus::stopped, "stopped: the scheduler did not end in time, and is killed");
    }
  }

  void take_signals() {
    for (signalfd_siginfo signal{}; ::read(signals_.number(), &signal, sizeof signal) > 0;) {
      if (signal.ssi_signo == SIGCHLD) continue;
      if (!stop_time_) {
        stop_time_ = Clock::now();
        scheduler_->signal(static_cast<int>(signal.ssi_signo));
      } else if (signal.ssi_signo == SIGINT && Clock::now() - *stop_time_ > shortest_repeat) {
        end(ExitStatus::stopped, "stopped at once, on a second SIGINT");
      }
    }
  }

  void take_bulletins() {
    const Overloaded take{[this](const Announcement& announcement) {
                            if (job_ && announcement.step > job_->step) restarts_ = 0;
                            job_ = announcement;
                          },
                          [this](const events::Staffing& staffing) { crew_.on(staffing); }};
    for (const Bulletin& bulletin : bulletins_.read()) std::visit(take, bulletin);
  }

  void start_scheduler() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_system_error("pipe");
    ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
    bulletins_ = BulletinReader(os::Descriptor(ends[0]));
    const os::Descriptor write_end(ends[1]);
    std::vector<std::string> words = {"--role",        "scheduler",
                                      "--listen",      job_ ? job_->address : "127.0.0.1:0",
                                      "--announce-to", concat(ends[1])};
    if (job_) {
      // The job as it began, whatever has happened to its file since.
      words.insert(words.end(), {"--job=" + job_->output, "--job-is-run"});
    } else {
      words.push_back("--job=" + arguments_.job);
      for (const std::string& one : arguments_.overrides) words.push_back("--set=" + one);
      if (arguments_.overwrite) words.emplace_back("--overwrite");
    }
    scheduler_.emplace(os::ChildOptions{program_, words, -1, ends[1]});
  }

  void bury_scheduler() {
    if (const auto status = scheduler_->exit_status()) {
      outcome_ = ExitStatus{*status};
      return;
    }
    const std::string fate = concat("the scheduler (pid ", scheduler_->pid(), ") ", scheduler_->fate());
    if (stop_time_) return end(ExitStatus::stopped, "stopped: " + fate);
    if (restarts_ >= (job_ ? job_->max_restarts : 1)) return end(ExitStatus::failed, "error: " + fate);
    ++restarts_;
    std::cerr << "notice: " + fate + ", and is started again\n";
    crew_.on_scheduler_gone();
    start_scheduler();
  }

  void start_workers() {
    if (!job_) return;
    for (const int index : crew_.vacancies()) {
      const os::Path log = job::RunFiles{job_->output}.logs() / concat("worker-", index, ".log");
      const os::OutputFile output(log, os::OutputFile::Mode::append);
      auto worker = std::make_unique<Worker>(
          os::ChildOptions{program_,
                           {"--role", "worker", "--scheduler", job_->address, "--digest",
                            job_->job_digest, "--local-index", concat(index)},
                           output.descriptor()},
          log);
      const int pid = worker->child.pid();
      crew_.on_start(pid, index);
      workers_[pid] = std::move(worker);
    }
  }

  std::vector<int> ended_workers() const {
    std::vector<int> pids;
    for (const auto& [pid, worker] : workers_) {
      if (worker->child.has_ended()) pids.push_back(pid);
    }
    return pids;
  }

  // The scheduler speaks of those that it knew. This speaks of those that never get so far.
  void bury_worker(int pid) {
    const std::unique_ptr<Worker> worker = std::move(workers_.extract(pid).mapped());
    const bool had_given_up = crew_.has_given_up();
    crew_.on_exit(pid, worker->child.exit_status());
    if (!crew_.has_given_up()) return;
    const std::string cause = concat("workers keep failing as they start: pid ", pid, ' ',
                                     worker->child.fate(), "; see ", printable(worker->log.string()));
    if (crew_.is_empty()) return end(ExitStatus::failed, "error: " + cause);
    if (!had_given_up) std::cerr << "notice: " + cause + '\n';
  }

  void end(ExitStatus status, const std::string& message) {
    if (!outcome_) std::cerr << message + '\n';
    outcome_ = outcome_.value_or(status);
  }

  const NodeArguments& arguments_;
  const os::Path program_ = os::own_program();
  const os::Descriptor signals_ = open_signals();
  BulletinReader bulletins_;
  std::optional<Announcement> job_;
  control::Crew crew_;
  std::map<int, std::unique_ptr<Worker>> workers_;  ///< by pid
  std::optional<os::Child> scheduler_;  // killed first, so that it does not report the others
  std::int64_t restarts_ = 0;           ///< of the scheduler, since the run last got further
  std::optional<Clock::time_point> stop_time_;
  std::optional<ExitStatus> outcome_;
};

}  // namespace

ExitStatus run_local(const NodeArguments& arguments) { return Supervisor(arguments).run(); }

}  // namespace troupe::apps

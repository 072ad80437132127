#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <iostream>
#include <thread>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "apps/node/check.hpp"
#include "apps/node/children.hpp"
#include "apps/node/scheduler_pipe.hpp"
#include "messages/overloaded.hpp"
#include "messages/text.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/os/addresses.hpp"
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
  explicit Supervisor(const NodeArguments& arguments) : arguments_(arguments) {
    if (arguments.parent_descriptor >= 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::fcntl(arguments.parent_descriptor, F_SETFD, FD_CLOEXEC);
      children_.adopt_parent(os::Descriptor(arguments.parent_descriptor));
    }
    start_scheduler();
  }

  ExitStatus run() {
    while (!outcome_) {
      wait();
      take_signals();
      // Who has ended is noted first: what the scheduler said before that then comes before it.
      const std::vector<int> ended = children_.ended();
      const bool scheduler_has_ended = scheduler_->has_ended();
      take_updates();
      if (scheduler_has_ended && script_ && scheduler_->exit_status()) return finish_script();
      for (const int pid : ended) {
        if (!script_ || !children_.is_job_ending()) reap_worker(pid);
      }
      if (scheduler_has_ended) reap_scheduler();
      if (!outcome_ && !stop_time_) start_workers();
    }
    return *outcome_;
  }

 private:
  /// A script goes on after its loop.
  ExitStatus finish_script() {
    const ExitStatus status{scheduler_->exit_status().value()};
    remove_description();
    children_.keep_only_members();
    if (stop_time_ || (status != ExitStatus::done && status != ExitStatus::stopped)) {
      // For their `finally` clauses and exit handlers.
      const auto deadline = Clock::now() + time_to_end;
      while (!children_.is_empty() && Clock::now() < deadline) {
        for (const int pid : children_.ended()) children_.reap(pid);
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
      return status;
    }
    const bool has_gone_on = wait_for_scripts(status);
    const job::Job job = script_->load(arguments_.overrides).job;
    const bool goes_on_elsewhere =
        arguments_.parent_descriptor >= 0 || (job_ && !job.cluster.hosts.empty());
    if (status == ExitStatus::done && !has_gone_on && !goes_on_elsewhere && !outcome_) {
      children_.start_alone({.logs = job::RunFiles{job.output}.logs(),
                             .script = &script_->command,
                             .shows_output = true});
      wait_for_scripts(status);
    }
    return outcome_.value_or(status);
  }

  /// False if none had the final weights to go on with.
  bool wait_for_scripts(ExitStatus of_job) {
    bool has_gone_on = false;
    while (!children_.is_empty() && !stop_time_) {
      for (const int pid : children_.ended()) {
        const std::optional<int> status = children_.status_of(pid);
        const bool was_sent_away = status == static_cast<int>(ExitStatus::stopped);
        has_gone_on = has_gone_on || !was_sent_away;
        if (status != 0 && !was_sent_away)
          end(ExitStatus::failed,
              concat("error: ", of_job == ExitStatus::done ? "the run is done, but " : "",
                     "the script failed after its loop: ", children_.fate_of(pid)));
        children_.reap(pid);
      }
      if (!children_.is_empty()) wait();
      take_signals();
    }
    if (stop_time_) end(ExitStatus::stopped, "stopped after the script's loop");
    return has_gone_on;
  }

  /// The scheduler has taken what it needs of it.
  void remove_description() const {
    std::error_code ignored;
    if (script_) std::filesystem::remove_all(script_->scratch, ignored);
  }

  void wait() {
    std::array<pollfd, 2> watched = {
        {{signals_.number(), POLLIN}, {updates_.descriptor(), POLLIN}}};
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

  void take_updates() {
    const Overloaded take{
        [this](const Announcement& announcement) {
          if (job_ && announcement.step > job_->step) restarts_ = 0;
          job_ = announcement;
          remove_description();
        },
        [this](events::Staffing staffing) {
          if (is_a_launchers_rank()) {
            staffing.wanted = {
                {worker_role, std::min<std::int64_t>(staffing.wanted[worker_role], 1)}};
          }
          children_.pools().staff(staffing);
        }};
    for (const SchedulerUpdate& update : updates_.read()) std::visit(take, update);
  }

  void start_scheduler() {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_system_error("pipe");
    ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
    updates_ = UpdateReader(os::Descriptor(ends[0]));
    const os::Descriptor write_end(ends[1]);
    std::vector<std::string> words = {
        "--role=scheduler", concat("--announce-to=", ends[1]),
        concat("--launcher-rank=", arguments_.placement.launcher_rank),
        concat("--launcher-size=", arguments_.placement.launcher_size)};
    if (job_ || arguments_.listen) {
      words.push_back("--listen=" + (job_ ? job_->address : arguments_.listen->to_string()));
    }
    if (!arguments_.key.empty()) words.push_back("--key=" + arguments_.key);
    if (job_) {
      // The job as it began, whatever has happened to its file since.
      words.insert(words.end(), {"--job=" + job_->output, "--job-is-run"});
    } else {
      words.push_back("--job=" + arguments_.job);
      for (const std::string& one : arguments_.overrides) words.push_back("--set=" + one);
      if (arguments_.overwrite) words.emplace_back("--overwrite");
      if (script_) words.emplace_back("--job-is-script");
    }
    scheduler_.emplace(os::ChildOptions{program_, words, -1, ends[1]});
  }

  void reap_scheduler() {
    if (const auto status = scheduler_->exit_status()) {
      outcome_ = ExitStatus{*status};
      return;
    }
    const std::string fate =
        concat("the scheduler (pid ", scheduler_->pid(), ") ", scheduler_->fate());
    if (stop_time_) return end(ExitStatus::stopped, "stopped: " + fate);
    if (restarts_ >= (job_ ? job_->max_restarts : 1))
      return end(ExitStatus::failed, "error: " + fate);
    ++restarts_;
    std::cerr << "notice: " + fate + ", and is started again\n";
    children_.pools().pause();
    start_scheduler();
  }

  bool is_a_launchers_rank() const { return arguments_.placement.launcher_rank >= 0; }

  void start_workers() {
    if (!job_) return;
    const job::RunFiles files{job_->output};
    os::Endpoint scheduler = os::Endpoint::parse("the scheduler's address", job_->address);
    if (os::is_wildcard(scheduler.host)) scheduler.host = "127.0.0.1";
    Placement placement = arguments_.placement;
    placement.job_digest = job_->job_digest;
    children_.fill({scheduler.to_string(),
                    arguments_.key.empty() ? files.key().string() : arguments_.key,
                    placement,
                    files.logs(),
                    {},
                    script_ ? &script_->command : nullptr,
                    script_ != nullptr});
  }

  void reap_worker(int pid) {
    const auto cause = children_.reap(pid);
    if (!cause) return;
    if (children_.is_empty()) return end(ExitStatus::failed, "error: " + *cause);
    std::cerr << "notice: " + *cause + '\n';
  }

  void end(ExitStatus status, const std::string& message) {
    if (!outcome_) std::cerr << message + '\n';
    outcome_ = outcome_.value_or(status);
  }

  const NodeArguments& arguments_;
  const std::shared_ptr<const job::Script> script_ = load_script(arguments_);
  const os::Path program_ = os::own_program();
  const os::Descriptor signals_ = open_signals();
  UpdateReader updates_;
  std::optional<Announcement> job_;
  Children children_;
  std::optional<os::Child> scheduler_;  // killed first, so that it does not report the others
  std::int64_t restarts_ = 0;           ///< of the scheduler, since the run last got further
  std::optional<Clock::time_point> stop_time_;
  std::optional<ExitStatus> outcome_;
};

}  // namespace

ExitStatus run_local(const NodeArguments& arguments) { return Supervisor(arguments).run(); }

}  // namespace troupe::apps

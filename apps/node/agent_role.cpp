#include <chrono>
#include <csignal>
#include <fstream>
#include <iostream>
#include <variant>

#include <caf/send.hpp>

#include "actors/agent.hpp"
#include "actors/network.hpp"
#include "apps/cli.hpp"
#include "apps/node/children.hpp"
#include "apps/node/process.hpp"
#include "messages/overloaded.hpp"
#include "messages/text.hpp"
#include "runtime/cluster/remote_bench.hpp"
#include "runtime/device/open.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/os/scratch.hpp"

namespace troupe::apps {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Trouble = supervisor_report::Trouble;

constexpr std::chrono::milliseconds poll_period{50};
constexpr std::chrono::milliseconds report_period{500};
/// How long processes get to exit by themselves once their job has ended.
constexpr std::chrono::seconds time_to_exit{2};
/// The host manager speaks twice a second, so a shorter lease cannot be held against it.
constexpr std::chrono::seconds shortest_lease{3};
/// Before processes that kept failing are tried again.
constexpr std::chrono::seconds time_to_rest{30};

/// Reads what is new in a folder of logs.
class LogTails {
 public:
  std::vector<LogText> read(const os::Path& folder) {
    constexpr std::size_t most_bytes = 256 << 10;
    std::vector<LogText> news;
    std::error_code gone;  // as when a cleaner has been through TMPDIR
    for (const auto& entry : std::filesystem::directory_iterator(folder, gone)) {
      if (entry.path().extension() != ".log") continue;
      std::uintmax_t& sent = sent_[entry.path()];
      const std::uintmax_t size = entry.file_size(gone);
      if (gone || size <= sent) continue;
      std::string text(std::min<std::uintmax_t>(size - sent, most_bytes), '\0');
      std::ifstream file(entry.path());
      file.seekg(static_cast<std::streamoff>(sent)).read(text.data(), std::ssize(text));
      sent += text.size();
      news.push_back({entry.path().stem(), std::move(text)});
    }
    return news;
  }

 private:
  std::map<os::Path, std::uintmax_t> sent_;
};

/// The job that this host works for. It outlives a scheduler, and so its supervisor actor.
class Engagement {
 public:
  Engagement(init_supervisor job, std::string key) : job_(std::move(job)), key_(std::move(key)) {
    log(concat("serving ", printable(job_.output), " for the scheduler at ", job_.scheduler));
  }
  Engagement(const Engagement&) = delete;
  Engagement& operator=(const Engagement&) = delete;

  ~Engagement() {
    children_.kill_all();
    dismiss_supervisor();
  }

  const init_supervisor& job() const { return job_; }
  bool is_led_by(const actors::supervisor_actor& actor) const { return supervisor_ == actor; }
  bool is_ending() const { return end_time_.has_value(); }

  bool is_for(const init_supervisor& other) const {
    return !is_ending() && job_.scheduler == other.scheduler && job_.host == other.host &&
           job_.job_digest == other.job_digest && job_.output == other.output;
  }

  /// Its workers wait for their scheduler for long, but not at the cost of another job.
  bool gives_way_to(const init_supervisor& other) const {
    return is_ending() || (!supervisor_ && job_.output == other.output) ||
           silence() > std::max<net::Seconds>(shortest_lease, net::Seconds(job_.lease_seconds));
  }

  void lead(const actors::supervisor_actor& supervisor, const init_supervisor& job) {
    dismiss_supervisor();
    children_.pause();
    supervisor_ = supervisor;
    job_ = job;
    heard_ = Clock::now();
    report();
  }

  void on(const supervisor_staffing& order) {
    heard_ = Clock::now();
    children_.staff(order.staffing);
  }

  void on(const supervisor_end& /*order*/) { end_time_ = Clock::now(); }

  void on(const actors::Orphaned& /*news*/) {
    supervisor_ = nullptr;
    children_.pause();
  }

  /// As on a signal: the processes leave at a step boundary, and save first if they must.
  void withdraw() {
    is_withdrawing_ = true;
    children_.signal_all(withdrawal_signal);
  }

  /// Tells whether there is more to do.
  bool tend() {
    for (const int pid : children_.ended()) {
      if (const auto cause = children_.reap(pid)) rest(*cause);
    }
    if (!trouble_.empty() && Clock::now() > resting_until_) {
      trouble_.clear();
      children_.try_again();
    }
    if (!is_ending() && !is_withdrawing_ && trouble_.empty()) start_processes();
    const bool has_waited = is_ending() && Clock::now() - *end_time_ > time_to_exit;
    const bool is_abandoned = silence() > net::Seconds(job_.timeout_seconds);
    const bool is_over =
        has_waited || is_abandoned || ((is_ending() || is_withdrawing_) && children_.is_empty());
    if (is_over || Clock::now() - reported_ > report_period) report();
    if (is_over) log(is_abandoned ? "its scheduler is gone for good" : "its processes have ended");
    return !is_over;
  }

 private:
  Clock::duration silence() const { return Clock::now() - heard_; }

  void start_processes() {
    try {
      children_.fill({job_.scheduler,
                      key_,
                      {.agent = job_.host, .job_digest = job_.job_digest},
                      scratch_.path(),
                      scratch_.path()});
    } catch (const std::system_error& error) {
      rest(error.what());
    }
  }

  void rest(const std::string& cause) {
    log(trouble_ = cause);
    resting_until_ = Clock::now() + time_to_rest;
    report();
  }

  void report() {
    if (!supervisor_) return;  // the logs wait for the next
    reported_ = Clock::now();
    caf::anon_send(supervisor_, supervisor_report{
                                    job_.host, tails_.read(scratch_.path()),
                                    trouble_.empty() ? Trouble::none : Trouble::failing, trouble_});
  }

  void dismiss_supervisor() {
    if (supervisor_) caf::anon_send_exit(supervisor_, caf::exit_reason::user_shutdown);
  }

  init_supervisor job_;
  std::string key_;
  os::ScratchFolder scratch_;
  LogTails tails_;
  Children children_;
  actors::supervisor_actor supervisor_;  ///< null while there is no scheduler
  Clock::time_point heard_ = Clock::now();
  Clock::time_point reported_;
  std::optional<Clock::time_point> end_time_;
  bool is_withdrawing_ = false;
  std::string trouble_;  ///< why it starts no processes for now
  Clock::time_point resting_until_;
};

/// Serves one job after another, on the main thread, as children die with the thread that forks.
class Agent {
 public:
  using Mail = std::variant<actors::SupervisorRequest, stop_request>;

  explicit Agent(std::string key) : key_(std::move(key)) {}

  ExitStatus run(os::Queue<Mail>& mailbox) {
    while (!is_stopping_ || engagement_) {
      for (const Mail& mail : engagement_ ? mailbox.take_all(poll_period) : mailbox.take_all()) {
        std::visit([this](const auto& one) { on(one); }, mail);
      }
      if (engagement_ && !engagement_->tend()) engagement_.reset();
    }
    return ExitStatus::done;
  }

 private:
  void on(const stop_request& request) {
    log("stopping: this agent " + request.reason);
    is_stopping_ = true;
    if (engagement_) engagement_->withdraw();
  }

  void on(const actors::SupervisorRequest& request) {
    std::visit(Overloaded{[&](const init_supervisor& job) { engage(request.from, job); },
                          [&](const auto& what) {
                            if (engagement_ && engagement_->is_led_by(request.from))
                              engagement_->on(what);
                          }},
               request.what);
  }

  void engage(const actors::supervisor_actor& supervisor, const init_supervisor& job) {
    if (engagement_ && !engagement_->is_for(job) && engagement_->gives_way_to(job))
      engagement_.reset();
    supervisor_report refusal{job.host, {}, Trouble::busy, "it is stopping"};
    try {
      if (!is_stopping_) {
        if (!engagement_) engagement_.emplace(job, key_);
        if (engagement_->is_for(job)) return engagement_->lead(supervisor, job);
        refusal.cause = "it is serving " + printable(engagement_->job().output);
      }
    } catch (const std::system_error& error) {
      refusal = {job.host, {}, Trouble::failing, error.what()};
    }
    caf::anon_send(supervisor, refusal);
    caf::anon_send_exit(supervisor, caf::exit_reason::user_shutdown);
  }

  std::string key_;
  std::optional<Engagement> engagement_;
  bool is_stopping_ = false;
};

}  // namespace

ExitStatus run_agent(const NodeArguments& arguments) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, exit statuses are thrown away
  StopSignals::instance();
  const net::Key key = net::Key::read(arguments.key);
  const std::string key_file = std::filesystem::absolute(arguments.key);
  os::ScratchFolder::sweep();
  const agent_info info{static_cast<int>(device::usable_gpus().size())};

  const auto mailbox = std::make_shared<os::Queue<Agent::Mail>>();
  actors::Network network(key, [&](caf::actor_system_config& config) {
    actors::register_supervisor_type(
        config, [mailbox](auto request) { mailbox->push(std::move(request)); });
  });
  exit_now(ExitStatus{guard([&] {
    const net::Gateway::Services services{
        {{actors::agent_service, network.offer(actors::spawn_agent(network.system(), info))},
         {cluster::bench_service, cluster::serve_bench(key_file)}},
        log};
    const os::Endpoint endpoint = network.gateway().listen(*arguments.listen, services);
    StopSignals::instance().deliver_to(
        [mailbox](const stop_request& request) { mailbox->push(request); });
    std::cout << "agent at " << endpoint.to_string() << ", with " << counted(info.gpus, "GPU")
              << std::endl;
    return Agent(key_file).run(*mailbox);
  })});
}

}  // namespace troupe::apps

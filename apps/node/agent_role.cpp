#include <chrono>
#include <csignal>
#include <fstream>
#include <iostream>
#include <variant>

#include "actors/agent.hpp"
#include "actors/network.hpp"
#include "apps/cli.hpp"
#include "apps/node/children.hpp"
#include "apps/node/process.hpp"
#include "messages/text.hpp"
#include "runtime/cluster/remote_bench.hpp"
#include "runtime/device/open.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/os/scratch.hpp"

namespace troupe::apps {
namespace {

constexpr std::chrono::milliseconds poll_period{50};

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

/// One job's processes on this host.
class JobProcesses : public actors::HostProcesses {
 public:
  explicit JobProcesses(std::string key) : key_(std::move(key)) {}

  scheduler::ProcessPools& pools() override { return children_.pools(); }
  bool is_empty() const override { return children_.is_empty(); }
  void withdraw() override { children_.signal_all(withdrawal_signal); }
  std::vector<LogText> read_logs() override { return tails_.read(scratch_.path()); }

  void end_job() override {
    has_job_ended_ = true;
    if (is_script_) children_.keep_only_members();
  }

  void fill(const init_supervisor& job) override {
    is_script_ = !job.script.words.empty();
    if (!children_.is_job_ending()) late_failure_.reset();
    children_.fill({job.scheduler,
                    key_,
                    {.agent = job.host, .job_digest = job.job_digest},
                    scratch_.path(),
                    scratch_.path(),
                    is_script_ ? &job.script : nullptr});
  }

  std::optional<std::string> reap() override {
    std::optional<std::string> trouble;
    for (const int pid : children_.ended()) {
      const int status = children_.status_of(pid).value_or(0);
      if (is_script_ && children_.is_job_ending() && status != 0 &&
          status != static_cast<int>(ExitStatus::stopped))
        late_failure_ =
            concat("pid ", pid, " exited with status ", status, "; see its log in the run's logs");
      if (auto cause = children_.reap(pid)) trouble = std::move(cause);
    }
    return has_job_ended_ ? std::exchange(late_failure_, {}) : trouble;
  }

 private:
  std::string key_;
  os::ScratchFolder scratch_;
  LogTails tails_;
  Children children_;
  bool is_script_ = false;
  bool has_job_ended_ = false;
  std::optional<std::string> late_failure_;
};

using Mail = std::variant<actors::SupervisorRequest, stop_request>;

/// On the main thread, as children die with the thread that forks.
ExitStatus serve_jobs(const std::string& key, os::Queue<Mail>& mailbox) {
  actors::Agent agent([&] { return std::make_unique<JobProcesses>(key); }, log);
  do {
    for (const Mail& mail :
         agent.is_serving() ? mailbox.take_all(poll_period) : mailbox.take_all()) {
      std::visit([&](const auto& one) { agent.on(one, std::chrono::steady_clock::now()); }, mail);
    }
  } while (agent.tend(std::chrono::steady_clock::now()));
  return ExitStatus::done;
}

}  // namespace

ExitStatus run_agent(const NodeArguments& arguments) {
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, exit statuses are thrown away
  StopSignals::instance();
  const net::Key key = net::Key::read(arguments.key);
  const std::string key_file = std::filesystem::absolute(arguments.key);
  os::ScratchFolder::sweep();
  const agent_info info{static_cast<int>(device::usable_gpus().size())};

  const auto mailbox = std::make_shared<os::Queue<Mail>>();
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
    return serve_jobs(key_file, *mailbox);
  })});
}

}  // namespace troupe::apps

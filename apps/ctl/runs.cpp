#include "apps/ctl/runs.hpp"

#include <chrono>
#include <iostream>
#include <optional>
#include <thread>

#include <caf/scoped_actor.hpp>

#include "actors/network.hpp"
#include "actors/shell.hpp"
#include "runtime/checkpoint/store.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/records.hpp"
#include "runtime/scheduler/report/run_folder.hpp"
#include "runtime/scheduler/report/status.hpp"

namespace troupe::apps {
namespace {

using namespace std::chrono_literals;

/// For what a scheduler answers at once.
constexpr std::chrono::seconds short_wait{10};

void require_run(const job::RunFiles& run) {
  if (std::filesystem::exists(run.lock()) || std::filesystem::exists(run.members())) return;
  throw InputError(printable(run.folder.string()) + " is not the output folder of a run");
}

Step saved_step_of(const job::RunFiles& run) {
  const std::vector<Step> saved = checkpoint::Store(run.checkpoints()).steps();
  return saved.empty() ? 0 : saved.back();
}

/// What its files say of a run that no scheduler holds.
job_status stored_status(const job::RunFiles& run) {
  const report::StoredHistory history = report::read_history(run.metrics());
  return {.generation =
              report::read_members(run.members()).value_or(report::StoredMembers{}).generation,
          .phase = history.end ? report::name_of(history.end->status) : "interrupted",
          .step = history.step,
          .last_step = history.last_step,
          .saved_step = saved_step_of(run),
          .loss = history.loss,
          .cause = history.end ? history.end->reason : ""};
}

/// A connection to the scheduler of a run.
class Client {
 public:
  explicit Client(const Run& run) : run_(run) {
    require_run(run);
    // A scheduler that is starting has the lock a moment before it says where it listens.
    const auto deadline = std::chrono::steady_clock::now() + short_wait;
    while (!scheduler_) {
      if (!report::is_in_use(run)) {
        throw std::runtime_error(concat(printable(run.folder.string()), " is not running (",
                                        stored_status(run).phase, ')'));
      }
      try {
        connect();
      } catch (const PeerError&) {
        if (std::chrono::steady_clock::now() > deadline) throw;
      }
    }
    (*self_)->monitor(scheduler_);
  }

  template <class Answer, class Request>
  Answer ask(const Request& request, caf::timespan timeout) {
    // A request to a scheduler that dies would only time out, so its end is watched for too.
    (*self_)->send(scheduler_, request);
    std::optional<Answer> answer;
    std::string trouble = "ended before it answered";
    (*self_)->receive([&](Answer& one) { answer = std::move(one); }, [](const caf::down_msg&) {},
                      [](const caf::error&) {},
                      caf::after(timeout) >> [&] { trouble = "did not answer in time"; });
    if (answer) return *answer;
    throw PeerError(concat("the scheduler of ", printable(run_.folder.string()), ' ', trouble));
  }

  void tell(const stop_request& request) { (*self_)->send(scheduler_, request); }

 private:
  void connect() {
    const auto members = report::read_members(run_.members());
    if (!members) {
      std::this_thread::sleep_for(50ms);
      throw PeerError(printable(run_.members().string()) + " names no scheduler");
    }
    const std::string named = run_.key_file.empty() ? members->key_file : run_.key_file;
    self_.reset();
    network_.emplace(net::Key::read(named.empty() ? run_.key() : os::Path(named)));
    self_.emplace(network_->system());
    auto endpoint = os::Endpoint::parse(run_.members().string(), members->address);
    const bool is_elsewhere = members->host != os::host_name();
    if (is_elsewhere && os::is_wildcard(endpoint.host)) endpoint.host = members->host;
    try {
      scheduler_ = actors::find_actor<actors::scheduler_actor>(*network_, endpoint,
                                                               actors::scheduler_service, 1s)
                       .actor;
    } catch (const PeerError& error) {
      if (!is_elsewhere || !os::is_loopback(endpoint.host)) throw;
      throw PeerError(concat(error.what(),
                             "; the job listens only on its own host, so run this on ",
                             printable(members->host)));
    }
  }

  const Run& run_;
  std::optional<actors::Network> network_;
  std::optional<caf::scoped_actor> self_;
  actors::scheduler_actor scheduler_;
};

/// For what takes as long as some steps and a checkpoint do.
caf::timespan long_wait(const job::RunFiles& run) {
  const job::Job job = report::Inputs::read(run.inputs()).job;
  return actors::as_timespan(
             std::chrono::duration<double>(job.cluster.timeout + job.checkpoint.grace)) +
         short_wait;
}

ExitStatus show(const command_result& result) {
  if (result.status == ExitStatus::done) {
    std::cout << printable(result.text) << '\n';
  } else {
    std::cerr << "error: " << printable(result.text) << '\n';
  }
  return result.status;
}

/// The scheduler may end at any moment, so its files are the answer whenever it has gone.
job_status status_of(const Run& run) {
  try {
    return Client(run).ask<job_status>(status_get{}, short_wait);
  } catch (const std::runtime_error&) {
    if (report::is_in_use(run)) throw;
    return stored_status(run);
  }
}

}  // namespace

ExitStatus show_status(const Run& run, Format format) {
  require_run(run);
  job_status status = status_of(run);
  status.saved_step = saved_step_of(run);  // a restarted scheduler knows only of its own
  std::cout << (format == Format::json ? report::status_json(status) : report::status_text(status));
  return ExitStatus::done;
}

ExitStatus stop_run(const Run& run) {
  Client client(run);
  client.tell({ExitStatus::stopped, stop_command});
  const auto deadline = std::chrono::steady_clock::now() + long_wait(run);
  while (report::is_in_use(run)) {
    if (std::chrono::steady_clock::now() > deadline) throw PeerError("the job did not end in time");
    std::this_thread::sleep_for(20ms);
  }
  const job_status status = stored_status(run);
  std::cout << report::status_text(status);
  return status.phase == "stopped" || status.phase == "done" ? ExitStatus::done
                                                             : ExitStatus::failed;
}

ExitStatus checkpoint_run(const Run& run) {
  Client client(run);
  return show(client.ask<command_result>(checkpoint_request{}, long_wait(run)));
}

ExitStatus scale_run(const Run& run, std::int64_t workers) {
  return show(Client(run).ask<command_result>(scale_request{workers}, short_wait));
}

}  // namespace troupe::apps

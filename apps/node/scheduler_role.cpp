#include <optional>
#include <set>
#include <variant>

#include <caf/send.hpp>

#include "actors/network.hpp"
#include "actors/scheduler.hpp"
#include "apps/cli.hpp"
#include "apps/node/check.hpp"
#include "apps/node/hosts.hpp"
#include "apps/node/process.hpp"
#include "apps/node/scheduler_pipe.hpp"
#include "runtime/cluster/folder_service.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/scheduler/gpus.hpp"
#include "runtime/scheduler/report/monitor.hpp"
#include "runtime/scheduler/report/publisher.hpp"
#include "runtime/training/inspect/inspect.hpp"

namespace troupe::apps {
namespace {

/// A run's own key stays the same from start to start, so that workers outlive their scheduler.
net::Key key_of_run(const NodeArguments& arguments, const job::RunFiles& files) {
  if (!arguments.overwrite && std::filesystem::exists(files.key())) {
    try {
      return net::Key::read(files.key());
    } catch (const InputError&) {  // a crash cut it short, and so nobody has used it
    }
  }
  return net::Key::generate();
}

bool is_restart(const job::RunFiles& files) {
  if (cluster::counts_a_restart(cluster::own_environment)) return true;
  const std::optional<std::string> id = cluster::launch_id(cluster::own_environment);
  return id && std::filesystem::exists(files.launch()) &&
         os::read_all(os::open_input(files.launch())) == id;
}

/// Passes the scheduler's staffing to whoever starts its members. Any thread may call it.
class StaffingLine {
 public:
  explicit StaffingLine(int descriptor) : descriptor_(descriptor) {}

  void tell(const SchedulerUpdate& update) {
    const std::scoped_lock lock(mutex_);
    const auto* staffing = std::get_if<events::Staffing>(&update);
    if (!staffing || !is_for_host_manager_) {
      if (descriptor_ >= 0) post(descriptor_, update);
    } else if (host_manager_) {
      caf::anon_send(host_manager_, *staffing);
    } else {
      held_.push_back(*staffing);
    }
  }

  void expect_host_manager() { is_for_host_manager_ = true; }

  void connect(const actors::host_manager_actor& host_manager) {
    const std::scoped_lock lock(mutex_);
    host_manager_ = host_manager;
    for (const events::Staffing& staffing : std::exchange(held_, {}))
      caf::anon_send(host_manager_, staffing);
  }

 private:
  std::mutex mutex_;
  int descriptor_;
  bool is_for_host_manager_ = false;
  actors::host_manager_actor host_manager_;
  std::vector<events::Staffing> held_;
};

/// All of the scheduler's process but its actors. It lasts until the process exits.
class SchedulerProcess {
 public:
  SchedulerProcess(const NodeArguments& arguments, job::Job job)
      : arguments_(arguments), job_(std::move(job)), line_(arguments.announce_descriptor) {}

  ExitStatus run() {
    std::string cause = "this run is already finished";
    const ExitStatus status{guard([&] {
      try {
        return check_and_serve();
      } catch (const std::exception& error) {
        cause = "rank 0 could not start the job: " + headline_of(error);
        throw;
      }
    })};
    if (arguments_.placement.launcher_size > 1 && network_ && !scheduler_)
      send_other_ranks_away({0, status, cause});
    return status;
  }

 private:
  /// Whether all workers will be on this host, and see what this process does.
  bool is_local() const {
    return arguments_.announce_descriptor >= 0 && job_.cluster.hosts.empty() &&
           arguments_.placement.launcher_rank < 0;
  }

  ExitStatus check_and_serve() {
    if (!job_.cluster.hosts.empty() && arguments_.key.empty()) {
      throw job_.error_at("cluster.hosts", "needs --key, with the key that the agents have");
    }
    if (is_local()) own_devices(job_);  // so that a missing GPU shows before any worker starts
    const job::RunFiles files{job_.output};
    const net::Key key =
        arguments_.key.empty() ? key_of_run(arguments_, files) : net::Key::read(arguments_.key);
    network_.emplace(key);
    CheckedJob checked = check_job(job_, load_script(arguments_).get());
    facts_ = std::move(checked.facts);
    checked.companions.merge(training::companions_of(job_));
    network_->gateway().set_longest_outage(longest_outage(job_.cluster.lease));
    network_->gateway().keep_to_ports(job_.cluster.ports);

    folder_.emplace(job_, facts_, job::timeline_of(job_, facts_).last_step,
                    arguments_.overwrite ? report::IfPresent::overwrite : report::IfPresent::keep,
                    std::move(checked.companions));
    if (folder_->is_finished()) return say_finished();
    count_workers(*network_, job_);
    if (is_local()) {
      job_.cluster.workers = scheduler::workers_on(job_, facts_, std::ssize(own_gpus(job_)),
                                                   folder_->past().journal.began_on_cpus());
    }
    scheduler::shape_of(job_, facts_, static_cast<int>(job_.cluster.workers));
    if (!job_.report.http.empty())
      monitor_.emplace(job_, folder_->past().step, folder_->last_step());
    start_actor();
    const os::Endpoint endpoint = listen();

    // Only now, with nothing left to refuse, is anything in the folder touched.
    StopSignals::instance().deliver_to([this](stop_request request) {
      request.reason = "the scheduler " + request.reason;
      caf::anon_send(scheduler_, std::move(request));
    });
    folder_->begin(job_);
    if (const auto id = cluster::launch_id(cluster::own_environment))
      os::replace_file(files.launch(), *id);
    if (arguments_.key.empty()) store(key, files);
    return serve(endpoint);
  }

  /// The end of an actor, which has published all that it had to.
  enum class Quit { scheduler, host_manager };

  std::function<void(events::Event)> publisher() {
    return [this](events::Event event) {
      if (monitor_) monitor_->add(event);
      feed_.push(std::move(event));
    };
  }

  ExitStatus say_finished() {
    for (const std::string& text : folder_->notices()) std::cerr << "notice: " << text << '\n';
    std::cout << "this run is already finished; " << report::result_of(job_) << '\n';
    return ExitStatus::done;
  }

  /// A launcher's other ranks would wait for a scheduler, and then fail.
  void send_other_ranks_away(const stop_train& verdict) {
    constexpr std::chrono::seconds longest_wait{20};
    const auto gone = std::make_shared<os::Queue<MemberId>>();
    const auto stand_in = actors::spawn_finished_scheduler(network_->system(), verdict,
                                                           [gone](MemberId id) { gone->push(id); });
    try {
      network_->gateway().listen(*arguments_.listen,
                                 {{{actors::scheduler_service, network_->offer(stand_in)}}});
    } catch (const InputError&) {  // then they cannot be told, and the first cause has been
      return;
    }
    for (std::int64_t left = arguments_.placement.launcher_size - 1; left > 0;) {
      const std::int64_t count = std::ssize(gone->take_all(longest_wait));
      left = count > 0 ? left - count : 0;
    }
  }

  static void store(const net::Key& key, const job::RunFiles& files) {
    const os::Path aside = files.unpublished() / files.key().filename();
    key.write(aside);
    os::publish(aside, files.key());
  }

  void start_actor() {
    if (!job_.cluster.hosts.empty()) line_.expect_host_manager();
    events::Past past = folder_->past();
    past.was_restarted = arguments_.job_is_run;
    scheduler_ = actors::spawn_scheduler(
        network_->system(),
        {job_, facts_, past, publisher(),
         [this](const events::Staffing& staffing) { line_.tell(staffing); }, identity_});
    scheduler_->attach_functor([this] { feed_.push(Quit::scheduler); });
  }

  /// Members that have outlived the last scheduler look for it where it was.
  os::Endpoint listen() {
    const auto serve_folder = [this](net::Channel& channel) {
      cluster::serve_folder(folder_->files(), channel);
    };
    const net::Gateway::Services services{
        {{actors::scheduler_service, network_->offer(scheduler_)},
         {cluster::folder_service,
          net::on_own_thread(serve_folder, net::Seconds(job_.cluster.timeout))}},
        [this](const std::string& text) { feed_.push(events::Notice{text}); }};
    const os::Endpoint wanted =
        arguments_.listen ? *arguments_.listen : default_place_to_listen(job_);
    const auto last = report::read_members(folder_->files().members());
    if (wanted.port == 0 && last && !folder_->past().journal.members.empty()) {
      try {
        return network_->gateway().listen(
            {wanted.host, os::Endpoint::parse("", last->address).port}, services);
      } catch (const InputError& error) {
        std::cerr << concat("notice: its earlier workers will not find it: ", error.what(), '\n');
      }
    }
    try {
      return network_->gateway().listen(wanted, services);
    } catch (const InputError& error) {
      if (arguments_.placement.launcher_rank < 0) throw;
      throw InputError(
          concat(error.what(), "; under a launcher, --scheduler HOST:PORT names another place"));
    }
  }

  ExitStatus serve(const os::Endpoint& endpoint) {
    const std::string key_file =
        arguments_.key.empty() ? "" : std::filesystem::absolute(arguments_.key);
    report::SchedulerInfo info{endpoint.to_string(), identity_, key_file};
    info.member.site.address = endpoint.host;
    report::Publisher writer(
        *folder_, job_, info, training::generate_sample,
        [this](const events::Receipt& receipt) { actors::send_receipt(scheduler_, receipt); });
    const bool began_on_cpus = folder_->past().journal.began_on_cpus();
    writer.console().say(describe(job_, facts_) +
                         (is_local() ? "; on " + own_devices(job_, began_on_cpus) : ""));
    writer.console().say(concat("scheduler at ", info.address, ", waiting for ",
                                counted(job_.cluster.workers, "worker")));
    if (monitor_) writer.console().say("metrics at " + monitor_->url());
    line_.tell(Announcement{info.address, job::digest_of(job_), job_.output, folder_->past().step,
                            job_.cluster.max_restarts, job_.checkpoint.grace});

    actors::host_manager_actor host_manager;
    if (!job_.cluster.hosts.empty()) {
      host_manager = start_host_manager(
          *network_, job_, facts_.script.get(), scheduler_, endpoint, publisher(),
          [this](const std::string& cause) { late_failure_ = cause; });
      host_manager->attach_functor([this] { feed_.push(Quit::host_manager); });
      line_.connect(host_manager);
    }
    publish_until(Quit::scheduler, writer);
    if (host_manager) {
      caf::anon_send(host_manager, supervisor_end{});
      publish_until(Quit::host_manager, writer);
    }
    ensure(writer.end().has_value(), "the scheduler ends the job before it quits");
    if (late_failure_ && writer.end()->status == ExitStatus::done)
      throw std::runtime_error("the run is done, but the script failed after its loop: " +
                               *late_failure_);
    return status_for_launcher(writer.end()->status, writer.end()->reason);
  }

  void publish_until(Quit awaited, report::Publisher& writer) {
    while (!have_quit_.contains(awaited)) {
      std::deque<events::Event> events;
      for (auto& entry : feed_.take_all()) {
        if (auto* event = std::get_if<events::Event>(&entry)) events.push_back(std::move(*event));
        if (const auto* quit = std::get_if<Quit>(&entry)) have_quit_.insert(*quit);
      }
      writer.publish(events);
    }
  }

  const NodeArguments& arguments_;
  job::Job job_;
  const Member identity_ = this_process("scheduler");
  job::Facts facts_;
  StaffingLine line_;
  os::Queue<std::variant<events::Event, Quit>> feed_;
  std::set<Quit> have_quit_;
  std::optional<std::string> late_failure_;  ///< the host manager's, until it has quit
  std::optional<actors::Network> network_;
  std::optional<report::RunFolder> folder_;
  std::optional<report::Monitor> monitor_;
  actors::scheduler_actor scheduler_;
};

}  // namespace

ExitStatus run_scheduler(NodeArguments arguments) {
  using Early = StopSignals::Early;
  StopSignals::instance(arguments.job_is_run ? Early::is_kept : Early::ends_process);
  os::allow_many_connections();
  job::Job job = load_job(arguments);
  if (arguments.overwrite && is_restart({job.output})) {
    std::cerr << "notice: --overwrite is ignored, as the launcher has restarted this job\n";
    arguments.overwrite = false;
  }
  SchedulerProcess process(arguments, std::move(job));
  exit_now(ExitStatus{guard([&] { return process.run(); })});
}

}  // namespace troupe::apps

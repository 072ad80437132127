#include <cstdlib>
#include <list>
#include <thread>
#include <variant>

#include <caf/send.hpp>

#include "actors/network.hpp"
#include "actors/worker.hpp"
#include "apps/cli.hpp"
#include "apps/node/check.hpp"
#include "apps/node/process.hpp"
#include "messages/overloaded.hpp"
#include "messages/version.hpp"
#include "runtime/cluster/batch_exchange.hpp"
#include "runtime/cluster/folder_service.hpp"
#include "runtime/cluster/self.hpp"
#include "runtime/device/open.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/library/user_code.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/tables/service.hpp"
#include "runtime/training/trainers/make.hpp"

namespace troupe::apps {
namespace {

using namespace std::chrono_literals;
using Scheduler = actors::Contact<actors::scheduler_actor>;

/// Waits on the bulk channel end with their generation, which the scheduler's deadlines bound.
constexpr std::chrono::years without_end{1};
constexpr std::chrono::seconds time_to_reach_folder{30};
/// Short, as the worker can read for itself.
constexpr std::chrono::seconds time_to_reach_sampler{3};

worker_reg registration_of(const NodeArguments& arguments, const std::optional<job::Job>& own_job) {
  const Placement& placement = arguments.placement;
  worker_reg registration{.member = this_process(arguments.member_role),
                          .group = arguments.group,
                          .version = version(),
                          .job_digest = placement.job_digest,
                          .only_if_needed = !placement.job_digest.empty()};
  Member& member = registration.member;
  if (member.role == worker_role) member.gpus = device::usable_gpus();
  if (placement.local_index >= 0) member.local_index = placement.local_index;
  member.site.gpu = arguments.host ? arguments.host->gpu : placement.gpu;
  member.site.agent = placement.agent;
  member.site.launcher_rank = placement.launcher_rank;
  member.site.launcher_size = placement.launcher_size;
  if (own_job) registration.job_digest = job::digest_of(*own_job);
  return registration;
}

/// Where files lie and what the network is called may differ from host to host.
void take_placement(const job::Job& own, job::Job& job) {
  job.data.train = own.data.train;
  job.data.test = own.data.test;
  job.data.tokenizer_path = own.data.tokenizer_path;
  job.model.init = own.model.init;
  job.model.path = own.model.path;
  job.model.plugin = own.model.plugin;
  if (!own.cluster.interface.empty()) job.cluster.interface = own.cluster.interface;
}

/// NCCL reads this once, when its first id is made.
void tell_nccl_the_network(const job::Cluster& cluster, const std::string& control_address) {
  std::string name = cluster.interface;
  if (name.empty() && !os::is_loopback(control_address)) {
    name = os::interface_with(control_address).value_or("");
  }
  if (!name.empty()) ::setenv("NCCL_SOCKET_IFNAME", ('=' + name).c_str(), /*overwrite=*/0);
}

/// All of a member's process but its actors. It lasts until the process exits.
class MemberProcess {
 public:
  MemberProcess(NodeArguments arguments, const net::Key& key)
      : arguments_(std::move(arguments)), network_(key) {}

  ExitStatus run(worker_reg registration, const std::optional<job::Job>& own_job) {
    const Scheduler scheduler =
        find_scheduler(net::Seconds(arguments_.connect_timeout_seconds), log_);
    scheduler_ = scheduler.actor;
    own_job_ = own_job;
    Site& site = registration.member.site;
    site.address = scheduler.own_address;
    site.scheduler_address = scheduler.peer_address;
    std::function<std::uint16_t()> listen;
    if (role() == sampler_role || role() == server_role) {
      role() == sampler_role ? serve_batches() : serve_tables();
      listen = [this, address = site.address] {
        return network_.gateway().endpoint_at(address).port;
      };
    }

    const auto localize = [own_job, address = site.address](job::Job& job) {
      if (own_job) take_placement(*own_job, job);
      tell_nccl_the_network(job.cluster, address);
      library::load_plugin(job);
    };
    const auto open_folder = [this] {
      return open(*arguments_.scheduler, cluster::folder_service, time_to_reach_folder);
    };
    worker_ = actors::spawn_worker(
        network_.system(), scheduler.actor,
        {.registration = registration,
         .device = {thread_ ? thread_.get() : arguments_.host->thread, writer_.get(),
                    std::bind_front(&MemberProcess::make_trainer, this), localize,
                    cluster::make_checkpoint_transfer(open_folder), reads_data(role()),
                    role() == worker_role ? library::make_hooks : nullptr, &network_.gateway(),
                    listen},
         .log = [this](const std::string& text) { feed_.push(text); },
         .find_scheduler = [this] { feed_.push(SchedulerLost{}); },
         .finish = [this](ExitStatus status, const std::string& reason) { finish(status, reason); },
         .tell = [this](const actors::WorkerNews& news) { take(news); }});
    worker_->attach_functor([this] { finish(ExitStatus::failed, "the worker actor ended"); });
    StopSignals::instance().deliver_to(
        [this](const stop_request& request) { caf::anon_send(worker_, request); });
    return serve_feed();
  }

  /// Before the actors start, so that no place that they learn of is undone.
  void join_cluster() {
    cluster::updates::join([this](const barrier_reached& arrival) { feed_.push(arrival); });
  }

 private:
  struct SchedulerLost {};
  struct RoleFailed {
    std::string cause;
  };
  using Entry = std::variant<std::string, SchedulerLost, actors::scheduler_actor, barrier_reached,
                             RoleFailed, ExitStatus>;

  const std::string& role() const { return arguments_.member_role; }

  Scheduler find_scheduler(net::Seconds timeout,
                           const std::function<void(const std::string&)>& say) {
    return actors::find_actor<actors::scheduler_actor>(network_, *arguments_.scheduler,
                                                       actors::scheduler_service, timeout, say);
  }

  std::unique_ptr<worker::Trainer> make_trainer(const job::Job& job, Step last_step,
                                                worker::ActivityBoard& activity) {
    if (arguments_.host) return arguments_.host->make_trainer(job, last_step, activity);
    if (job::is_script(job))
      throw InputError("the job is a Python script's, whose workers must run that script");
    if (library::is_loop(job)) return library::make_loop_trainer(job, activity);
    return training::make_trainer(job, last_step, {activity, &network_.gateway(), exchange_});
  }

  /// Once, if this process has a registered role.
  void start_role() {
    if (own_role_ || reads_data(role()) || role() == server_role) return;
    job::Job job = job::parse(job_text_, "the scheduler's job").job;
    if (own_job_) take_placement(*own_job_, job);
    own_role_.emplace(role(), job, [this](const std::string& cause) {
      feed_.push(RoleFailed{concat(role(), ' ', cluster::own_place().rank, " failed: ", cause)});
    });
  }

  net::Channel open(const os::Endpoint& endpoint, const std::string& service, net::Seconds limit) {
    return {network_.gateway().connect(endpoint, service, limit), without_end};
  }

  void serve_batches() {
    const auto serve = [exchange = exchange_](net::Channel& channel) { exchange->serve(channel); };
    network_.gateway().serve(cluster::sampler_service, net::on_own_thread(serve, without_end));
  }

  void serve_tables() {
    os::allow_many_connections();
    network_.gateway().serve(tables::service_name,
                             tables::gateway_for(std::make_shared<tables::Service>(log)));
  }

  void take(const actors::WorkerNews& news) {
    std::visit(
        Overloaded{[this](const worker_admitted& admission) {
                     network_.gateway().set_longest_outage(longest_outage(admission.lease_seconds));
                     lose_place();
                     job_text_ = admission.job;
                   },
                   [this](const worker_accepted& place) {
                     exchange_->use_samplers(place.samplers);
                     cluster::updates::take_place(place);
                     start_role();
                   },
                   [this](const freeze& /*order*/) { lose_place(); },
                   [](const barrier_passed& barrier) { cluster::updates::pass(barrier); }},
        news);
  }

  /// That also ends any wait for a sampler, which may be frozen.
  void lose_place() {
    exchange_->use_samplers({});
    cluster::updates::lose_place();
  }

  void finish(ExitStatus status, const std::string& reason) {
    if (role() == sampler_role) feed_.push(concat("served ", exchange_->served(), " batches"));
    const std::string outcome = status == ExitStatus::done      ? "done"
                                : status == ExitStatus::stopped ? "stopped"
                                                                : "error";
    feed_.push(reason.empty() ? outcome : outcome + ": " + reason);
    feed_.push(status_for_launcher(status, reason));
  }

  ExitStatus serve_feed() {
    for (;;) {
      for (const Entry& entry : feed_.take_all()) {
        if (const auto* status = std::get_if<ExitStatus>(&entry)) {
          if (own_role_) own_role_->end();
          return *status;
        }
        if (const auto* text = std::get_if<std::string>(&entry)) log_(*text);
        if (const auto* arrival = std::get_if<barrier_reached>(&entry))
          caf::anon_send(worker_, *arrival);
        if (std::holds_alternative<SchedulerLost>(entry)) search_in_background();
        if (const auto* found = std::get_if<actors::scheduler_actor>(&entry)) {
          actors::offer_scheduler(worker_, scheduler_ = *found);
          report_role_failure();
        }
        if (const auto* failure = std::get_if<RoleFailed>(&entry)) {
          role_failure_ = *failure;
          report_role_failure();
        }
      }
    }
  }

  void report_role_failure() {
    if (!role_failure_) return;
    caf::anon_send(scheduler_, stop_request{ExitStatus::failed, role_failure_->cause});
  }

  /// The worker actor keeps the deadline.
  void search_in_background() {
    std::thread([this] {
      try {
        feed_.push(find_scheduler(without_end, nullptr).actor);
      } catch (const std::exception& error) {
        finish(ExitStatus::failed, concat("the scheduler is gone, and ", error.what()));
      }
    }).detach();
  }

  const NodeArguments arguments_;
  const std::function<void(const std::string&)> log_ = arguments_.host ? arguments_.host->log : log;
  actors::Network network_;
  os::Queue<Entry> feed_;
  const std::shared_ptr<cluster::BatchExchange> exchange_ =
      std::make_shared<cluster::BatchExchange>(
          [this](const std::string& endpoint) {
            return open(os::Endpoint::parse("a sampler", endpoint), cluster::sampler_service,
                        time_to_reach_sampler);
          },
          log);
  const std::unique_ptr<worker::DeviceThread> thread_ =
      arguments_.host ? nullptr : worker::start_device_thread();
  const std::unique_ptr<worker::DeviceThread> writer_ = worker::start_writer_thread();
  actors::worker_actor worker_;
  actors::scheduler_actor scheduler_;
  std::optional<job::Job> own_job_;
  std::string job_text_;
  std::optional<library::RunningRole> own_role_;
  std::optional<RoleFailed> role_failure_;
};

}  // namespace

ExitStatus run_member(const NodeArguments& arguments) {
  StopSignals::instance();
  os::keep_freed_memory();
  const net::Key key = net::Key::read(arguments.key);
  std::optional<job::Job> own_job;
  if (!arguments.job.empty()) own_job = read_job(arguments).job;
  const worker_reg registration = registration_of(arguments, own_job);
  if (arguments.member_role == worker_role && !arguments.host) {
    if (const std::string why = device::why_gpus_are_unusable(); !why.empty())
      log("notice: " + why);
  }
  static auto* const processes = new std::list<MemberProcess>();  // their threads are never joined
  MemberProcess& process = processes->emplace_back(arguments, key);
  process.join_cluster();
  const ExitStatus status{guard([&] { return process.run(registration, own_job); })};
  if (!arguments.host) exit_now(status);
  return status;
}

}  // namespace troupe::apps

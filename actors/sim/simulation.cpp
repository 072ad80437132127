#include "actors/sim/simulation.hpp"

#include <deque>

#include "actors/agent.hpp"
#include "actors/host_manager.hpp"
#include "actors/scheduler.hpp"
#include "actors/sim/event_loop.hpp"
#include "actors/worker.hpp"
#include "messages/text.hpp"
#include "messages/version.hpp"

namespace troupe::sim {
namespace {

using namespace std::chrono_literals;

constexpr int first_pid = 1000;
constexpr int workers_per_host = 8;

struct WorkerProcess : Hardware {
  using Hardware::Hardware;
  worker_reg registration;
  std::shared_ptr<Wire> wire;
  actors::worker_actor worker;  ///< null until it has found a scheduler
  actors::device_actor device;  ///< known once it has been frozen
  bool is_searching = false;
  std::optional<Simulation::Exit> exit;
};

struct SchedulerProcess {
  actors::scheduler_actor actor;
  actors::host_manager_actor host_manager;
  bool is_alive = true;
  bool is_frozen = false;
  bool is_writing = false;
  std::deque<std::optional<events::Event>> unwritten;  ///< an empty one is the actor's end
};

}  // namespace

struct Simulation::World {
  World(const job::Job& job, const job::Facts& facts, std::uint64_t seed)
      : shared{facts, Random(seed), job.train.uses_tables()},
        folder(shared, job, job::timeline_of(job, facts)),
        hosts(job.cluster.hosts.size()) {
    for (int host = 0; host < std::ssize(hosts); ++host) start_agent(host);
  }

  /// Those of one agent, or of the local role.
  class Supervised : public actors::HostProcesses {
   public:
    explicit Supervised(World& world) : world_(world) {}
    Supervised(const Supervised&) = delete;
    Supervised& operator=(const Supervised&) = delete;
    ~Supervised() override {
      for (WorkerProcess* process : std::exchange(own_, {})) world_.end_worker(*process, {});
    }

    scheduler::ProcessPools& pools() override { return pools_; }
    bool is_empty() const override { return own_.empty(); }
    void withdraw() override { ensure(false, "no simulated agent gets a signal"); }
    std::vector<LogText> read_logs() override { return {}; }

    void fill(const init_supervisor& job) override {
      for (auto& [role, pool] : pools_) {
        for (const int index : pool.vacancies()) {
          worker_reg registration = world_.next_registration();
          registration.member.role = role;
          registration.member.site.agent = job.host;
          registration.only_if_needed = true;
          pool.on_start(registration.member.pid, index);
          own_.push_back(&world_.start_worker(registration));
        }
      }
    }

    std::optional<std::string> reap() override {
      std::erase_if(own_, [this](const WorkerProcess* process) {
        if (!process->port.is_dead()) return false;
        const Member& member = process->registration.member;
        pools_.at(member.role)
            .on_exit(member.pid, process->exit
                                     ? std::optional(static_cast<int>(process->exit->status))
                                     : std::nullopt);
        return true;
      });
      return std::nullopt;
    }

   private:
    World& world_;
    scheduler::ProcessPools pools_;
    std::vector<WorkerProcess*> own_;
  };

  struct Host {
    std::optional<actors::Agent> agent;
    actors::agent_actor actor;
  };

  void start_agent(int host) {
    hosts[host].agent.emplace([this] { return std::make_unique<Supervised>(*this); },
                              [](const std::string& /*text*/) {});
    hosts[host].actor = actors::spawn_agent(event_loop.system(), {});
    tend_soon(host, hosts[host].actor.id());
  }

  void tend_soon(int host, caf::actor_id agent) {
    after(100ms, [=, this] {
      if (!hosts[host].agent || hosts[host].actor.id() != agent) return;
      hosts[host].agent->tend(event_loop.now());
      tend_soon(host, agent);
    });
  }

  void kill_agent(int host) {
    if (!hosts[host].agent) return;
    hosts[host].agent->drop_job();
    hosts[host].agent.reset();
    caf::anon_send_exit(hosts[host].actor, caf::exit_reason::kill);
  }

  void pass_to_agent(const actors::SupervisorRequest& request) {
    const auto* job = std::get_if<init_supervisor>(&request.what);
    for (int host = 0; host < std::ssize(hosts); ++host) {
      if (job && job->host != host) continue;
      if (hosts[host].agent) hosts[host].agent->on(request, event_loop.now());
      if (job && !hosts[host].agent) caf::anon_send_exit(request.from, caf::exit_reason::kill);
    }
  }

  void find_agent(const SchedulerProcess& process, int host) {
    after(100ms, [&process, host, this] {
      if (!process.is_alive) return;
      if (!hosts[host].agent) return find_agent(process, host);
      caf::anon_send(process.host_manager, agent_found{host},
                     caf::actor_cast<caf::strong_actor_ptr>(hosts[host].actor));
    });
  }

  void after(std::chrono::microseconds longest, std::function<void()> action) {
    event_loop.fibers().after(up_to(longest, shared.random), std::move(action));
  }

  SchedulerProcess& scheduler() { return schedulers.back(); }

  void start_scheduler(const job::Job& job) {
    SchedulerProcess& process = schedulers.emplace_back();
    const auto publish = [this, &process](std::optional<events::Event> event) {
      process.unwritten.push_back(std::move(event));
      write_soon(process);
    };
    const auto staff = [this, &process](const events::Staffing& staffing) {
      if (!process.is_alive) return;
      if (process.host_manager) return caf::anon_send(process.host_manager, staffing);
      local.pools().staff(staffing);
      fill_vacancies();
    };
    // As on another host, it cannot always tell that a process has ended.
    const bool can_tell = shared.random() % 4 > 0;
    const events::Past past =
        folder.past([&](int pid) { return !can_tell || !workers[pid - first_pid].port.is_dead(); });
    process.actor =
        actors::spawn_scheduler(event_loop.system(), {job, shared.facts, past, publish, staff});
    process.actor->attach_functor([publish] { publish(std::nullopt); });
    event_loop.time(process.actor);
    if (!hosts.empty()) {
      const init_supervisor description{.lease_seconds = job.cluster.lease,
                                        .timeout_seconds = job.cluster.timeout};
      const auto find = [this, &process](const auto& /*manager*/, int host) {
        find_agent(process, host);
      };
      process.host_manager = actors::spawn_host_manager(
          event_loop.system(), {job.cluster.hosts, description, process.actor, find, publish});
    }
    for (WorkerProcess& worker : workers) connect_soon(worker);
  }

  /// The folder takes events a moment after they are published, so a kill can lose some.
  void write_soon(SchedulerProcess& process) {
    if (process.unwritten.empty() || std::exchange(process.is_writing, true)) return;
    after(500us, [this, &process] {
      process.is_writing = false;
      if (!process.is_alive || process.is_frozen) return;
      for (auto count = shared.random() % process.unwritten.size() + 1; count > 0; --count) {
        const auto event = std::move(process.unwritten.front());
        process.unwritten.pop_front();
        if (!event) return kill_scheduler();
        folder.take(*event,
                    [&](const auto& receipt) { actors::send_receipt(process.actor, receipt); });
      }
      write_soon(process);
    });
  }

  void kill_scheduler() {
    if (!std::exchange(scheduler().is_alive, false)) return;
    local.pools().pause();
    set_scheduler_frozen(false);
    caf::anon_send_exit(scheduler().host_manager, caf::exit_reason::kill);
    caf::anon_send_exit(scheduler().actor, caf::exit_reason::kill);
    for (const WorkerProcess& worker : workers) {
      if (worker.wire) worker.wire->close();
    }
  }

  void set_scheduler_frozen(bool frozen) {
    event_loop.set_frozen(scheduler().actor, frozen);
    event_loop.set_frozen(scheduler().host_manager, frozen);
  }

  worker_reg next_registration() const {
    const auto number = static_cast<int>(workers.size());
    return {.member = {.id = MemberId{first_pid} + number,
                       .role = worker_role,
                       .host = concat("host-", 1'000'000 + number / workers_per_host),
                       .local_index = number,
                       .pid = first_pid + number,
                       .site = {.port = static_cast<std::uint16_t>(number)}},
            .version = version()};
  }

  WorkerProcess& start_worker(const worker_reg& registration) {
    WorkerProcess& process = workers.emplace_back(event_loop.fibers(), fabric, shared.random);
    shared.processes.push_back(&process);
    process.registration = registration;
    process.is_searching = true;
    connect_soon(process);
    return process;
  }

  void fill_vacancies() {
    local.reap();
    if (is_supervised) local.fill({.host = -1});
  }

  void connect_soon(WorkerProcess& process) {
    if (!process.is_searching) return;
    after(10ms, [this, &process] {
      if (!scheduler().is_alive || process.is_frozen || process.port.is_dead()) return;
      if (std::exchange(process.is_searching, false)) connect(process);
    });
  }

  void connect(WorkerProcess& process) {
    process.wire = std::make_shared<Wire>(event_loop.system(), event_loop.fibers(), shared.random,
                                          process.reach, messages);
    const actors::scheduler_actor proxy = process.wire->proxy_of(scheduler().actor);
    if (process.worker) return actors::offer_scheduler(process.worker, proxy);
    const auto make_trainer = [this, &process](const job::Job& job, Step last_step,
                                               worker::ActivityBoard& activity) {
      return shared.has_tables ? make_stand_in_with_tables(shared, process, job)
                               : make_stand_in_replica(shared, process, job, last_step, activity);
    };
    const auto tell = [&process](const actors::WorkerNews& news) {
      if (const auto* place = std::get_if<worker_accepted>(&news)) {
        process.samplers = place->samplers;
      } else if (!std::holds_alternative<barrier_passed>(news)) {
        process.samplers.clear();
      }
    };
    const auto find_scheduler = [this, &process] {
      process.is_searching = true;
      connect_soon(process);
    };
    const auto finish = [this, &process](ExitStatus status, const std::string& reason) {
      end_worker(process, Exit{status, reason});
    };
    process.worker = actors::spawn_worker(event_loop.system(), proxy,
                                          {process.registration,
                                           {&process.fiber, &process.writer, make_trainer},
                                           [](const std::string& /*text*/) {},
                                           find_scheduler,
                                           finish,
                                           tell});
  }

  void end_worker(WorkerProcess& process, const std::optional<Exit>& exit) {
    if (process.port.is_dead()) return;
    process.exit = exit;
    process.port.die();
    set_frozen(process, false);
    if (process.wire) process.wire->close();
    if (process.worker) caf::anon_send_exit(process.worker, caf::exit_reason::kill);
    if (process.registration.only_if_needed) fill_vacancies();
  }

  void set_frozen(WorkerProcess& process, bool frozen) {
    process.is_frozen = frozen = frozen && !process.port.is_dead();
    if (process.wire && process.wire->device()) process.device = process.wire->device();
    process.fiber.set_frozen(frozen);
    process.writer.set_frozen(frozen);
    event_loop.set_frozen(process.worker, frozen);
    event_loop.set_frozen(process.device, frozen);
    if (!frozen) connect_soon(process);
  }

  Shared shared;
  Fabric fabric;
  StandInFolder folder;

  bool is_supervised = false;
  std::int64_t messages = 0;
  EventLoop event_loop{shared.random, [this](const auto& request) { pass_to_agent(request); }};
  Instant start = event_loop.now();
  std::deque<SchedulerProcess> schedulers;
  std::deque<WorkerProcess> workers;
  Supervised local{*this};
  std::vector<Host> hosts;
};

Simulation::Simulation(const job::Job& job, const job::Facts& facts, std::uint64_t seed)
    : world_(std::make_unique<World>(job, facts, seed)) {
  start_scheduler(job);
}

// The actor system waits for its actors, and a fiber must be idle to end.
Simulation::~Simulation() {
  world_->shared.before_step = nullptr;
  is_ending_ = true;
  kill_scheduler();
  for (int host = 0; host < std::ssize(world_->hosts); ++host) world_->kill_agent(host);
  for (int worker = 0; worker < std::ssize(world_->workers); ++worker) {
    kill_worker(worker);
    set_worker_cut_off(worker, false);
  }
  run_until([this] { return world_->event_loop.is_at_rest(); }, std::chrono::years(1));
}

void Simulation::supervise() {
  world_->is_supervised = true;
  world_->local.pools().try_again();
  world_->fill_vacancies();
}

worker_reg Simulation::next_registration() const { return world_->next_registration(); }

int Simulation::add_worker(const worker_reg& registration) {
  world_->start_worker(registration);
  return static_cast<int>(world_->workers.size()) - 1;
}

void Simulation::add_workers(int count) {
  for (int added = 0; added < count; ++added) add_worker(next_registration());
}

void Simulation::kill_worker(int worker) { world_->end_worker(world_->workers.at(worker), {}); }

void Simulation::ask_to_leave(int worker) {
  WorkerProcess& process = world_->workers.at(worker);
  if (!process.worker) return world_->end_worker(process, Exit{ExitStatus::stopped});
  caf::anon_send(process.worker, stop_request{ExitStatus::stopped, "received SIGTERM"});
}

void Simulation::set_worker_frozen(int worker, bool frozen) {
  world_->set_frozen(world_->workers.at(worker), frozen);
}

void Simulation::set_worker_cut_off(int worker, bool cut_off) {
  WorkerProcess& process = world_->workers.at(worker);
  process.reach.is_cut = cut_off;
  process.fiber.wake();
  if (process.wire) process.wire->resume();
}

void Simulation::set_worker_delay(int worker, Seconds longest) {
  world_->workers.at(worker).reach.longest_delay =
      std::chrono::ceil<std::chrono::microseconds>(longest);
}

void Simulation::stall_worker(int worker, Seconds duration) {
  world_->workers.at(worker).fiber.sleep(actors::as_timespan(duration));
}

void Simulation::reset_connection(int worker) {
  if (const auto& wire = world_->workers.at(worker).wire) wire->close();
}

void Simulation::kill_agent(int host, Seconds down_for) {
  if (!world_->hosts.at(host).agent) return;
  world_->kill_agent(host);
  after(down_for, [=, this] { world_->start_agent(host); });
}

void Simulation::kill_scheduler() { world_->kill_scheduler(); }
void Simulation::start_scheduler(const job::Job& job) { world_->start_scheduler(job); }
const actors::scheduler_actor& Simulation::scheduler() const { return world_->scheduler().actor; }
bool Simulation::has_scheduler() const { return world_->scheduler().is_alive; }

void Simulation::set_scheduler_frozen(bool frozen) {
  SchedulerProcess& process = world_->scheduler();
  if (!process.is_alive) return;
  process.is_frozen = frozen;
  world_->set_scheduler_frozen(frozen);
  world_->write_soon(process);
}

void Simulation::after(Seconds delay, std::function<void()> action) {
  world_->event_loop.fibers().after(actors::as_timespan(delay), [this, action = std::move(action)] {
    if (!is_ending_) action();
  });
}

bool Simulation::run_until(const std::function<bool()>& condition, Seconds limit) {
  EventLoop& event_loop = world_->event_loop;
  const Instant end = event_loop.now() + actors::as_timespan(limit);
  while (!condition()) {
    if (event_loop.run_one()) continue;
    if (event_loop.now() >= end) return false;
    event_loop.advance(end);
  }
  return true;
}

Simulation::Seconds Simulation::elapsed() const { return world_->event_loop.now() - world_->start; }
Simulation::Load Simulation::load() const { return {world_->messages, world_->event_loop.timed()}; }
Shared& Simulation::shared() { return world_->shared; }
StandInFolder& Simulation::folder() { return world_->folder; }
const std::vector<events::Event>& Simulation::history() const { return world_->folder.events(); }

std::vector<int> Simulation::live_workers() const {
  std::vector<int> live;
  for (int worker = 0; worker < std::ssize(world_->workers); ++worker) {
    if (!world_->workers[worker].port.is_dead()) live.push_back(worker);
  }
  return live;
}

const std::optional<Simulation::Exit>& Simulation::exit_of(int worker) const {
  return world_->workers.at(worker).exit;
}

}  // namespace troupe::sim

#include "actors/sim/simulation.hpp"

#include <algorithm>
#include <deque>
#include <set>

#include <caf/event_based_actor.hpp>
#include <caf/scheduler/test_coordinator.hpp>

#include "actors/config.hpp"
#include "actors/scheduler.hpp"
#include "actors/shell.hpp"
#include "actors/worker.hpp"
#include "messages/version.hpp"

namespace troupe::sim {
namespace {

class TestingConfig : public actors::Config {
 public:
  TestingConfig() { set("scheduler.policy", caf::atom("testing")); }
};

template <class Handle>
caf::resumable* job_of(const Handle& actor) {
  return dynamic_cast<caf::resumable*>(caf::actor_cast<caf::abstract_actor*>(actor));
}

struct Process {
  explicit Process(FiberQueue& fibers) : fiber(fibers) {}

  Fiber fiber;
  actors::worker_actor worker;
  std::optional<Simulation::Exit> exit;
};

}  // namespace

struct Simulation::World {
  /// Runs one actor or fiber, if any can run.
  bool run_one() {
    auto& jobs = coordinator.jobs;
    const std::size_t choices = jobs.size() + fibers.runnable();
    if (choices == 0) return false;
    const std::size_t choice = fabric.random() % choices;
    if (choice >= jobs.size()) {
      fibers.run(choice - jobs.size());
      return true;
    }
    std::swap(jobs.front(), jobs[choice]);
    if (frozen.contains(jobs.front())) {
      held.push_back(jobs.front());
      jobs.pop_front();
    } else {
      coordinator.run_once();
    }
    return true;
  }

  /// Moves the clock to the next timer, or to `limit` if that comes first.
  void advance(Instant limit) {
    Instant next = std::min(limit, fibers.next_alarm().value_or(limit));
    if (const auto& timers = coordinator.clock().schedule(); !timers.empty()) {
      next = std::min(next, timers.begin()->first);
    }
    coordinator.advance_time(next - now());
    fibers.advance_to(next);
  }

  void set_frozen(caf::resumable* actor, bool is_frozen) {
    if (is_frozen) {
      frozen.insert(actor);
    } else {
      frozen.erase(actor);
    }
    for (caf::resumable* job : std::exchange(held, {})) coordinator.jobs.push_back(job);
  }

  Instant now() { return coordinator.clock().now(); }

  Fabric fabric;
  FiberQueue fibers;
  std::vector<events::Event> history;
  bool scheduler_has_quit = false;

  TestingConfig config;
  caf::actor_system system{config};
  caf::scheduler::test_coordinator& coordinator =
      dynamic_cast<caf::scheduler::test_coordinator&>(system.scheduler());
  Instant start = now();
  actors::scheduler_actor scheduler;
  std::deque<Process> processes;
  std::set<caf::resumable*> frozen;
  std::vector<caf::resumable*> held;  ///< frozen actors that have mail
};

Simulation::Simulation(const job::Job& job, const engine::JobFacts& facts, std::uint64_t seed)
    : world_(std::make_unique<World>()) {
  World& world = *world_;
  world.fabric.facts = facts;
  world.fabric.random.seed(seed);
  world.fibers.advance_to(world.now());
  world.scheduler = actors::spawn_scheduler(
      world.system,
      {job, facts, [&world](events::Event event) { world.history.push_back(std::move(event)); }});
  world.scheduler->attach_functor([&world] { world.scheduler_has_quit = true; });
}

// The actor system waits for its actors, and a fiber must be idle to end.
Simulation::~Simulation() {
  set_scheduler_frozen(false);
  kill_scheduler();
  for (int worker = 0; worker < std::ssize(world_->processes); ++worker) kill_worker(worker);
  run_until([this] {
    return world_->coordinator.jobs.empty() && world_->fibers.runnable() == 0 &&
           !world_->fibers.next_alarm();
  });
  world_->coordinator.clock().cancel_all();
}

worker_reg Simulation::next_registration() const {
  const auto number = static_cast<int>(world_->processes.size());
  return {.member = {.id = MemberId{1000} + number,
                     .role = worker_role,
                     .host = "simulated",
                     .local_index = number,
                     .pid = 1000 + number},
          .version = version()};
}

int Simulation::add_worker(const worker_reg& registration) {
  Process& process = world_->processes.emplace_back(world_->fibers);
  const auto make_engine = [&process, &fabric = world_->fabric] {
    return make_stand_in_engine(fabric, process.fiber);
  };
  process.worker =
      actors::spawn_worker(world_->system, world_->scheduler,
                           {.registration = registration,
                            .device = {&process.fiber, make_engine},
                            .log = [](const std::string& /*text*/) {},
                            .finish =
                                [&process](ExitStatus status, const std::string& reason) {
                                  process.exit = {status, reason};
                                }});
  return static_cast<int>(world_->processes.size()) - 1;
}

void Simulation::add_workers(int count) {
  for (int added = 0; added < count; ++added) add_worker(next_registration());
}

void Simulation::kill_worker(int worker) {
  set_worker_frozen(worker, false);
  caf::anon_send_exit(world_->processes.at(worker).worker, caf::exit_reason::kill);
  if (!world_->fabric.meetings.empty()) world_->fabric.lose_a_peer();
}

void Simulation::kill_scheduler() {
  caf::anon_send_exit(world_->scheduler, caf::exit_reason::kill);
}

void Simulation::set_worker_frozen(int worker, bool frozen) {
  Process& process = world_->processes.at(worker);
  process.fiber.set_frozen(frozen);
  world_->set_frozen(job_of(process.worker), frozen);
}

void Simulation::set_scheduler_frozen(bool frozen) {
  world_->set_frozen(job_of(world_->scheduler), frozen);
}

void Simulation::send_to_scheduler(const stop_request& request) {
  caf::anon_send(world_->scheduler, request);
}

void Simulation::send_to_scheduler(const one_step_done& report) {
  caf::anon_send(world_->scheduler, report);
}

ranks Simulation::ask_for_ranks() {
  std::optional<ranks> answer;
  world_->system.spawn([&](caf::event_based_actor* self) {
    self->request(world_->scheduler, caf::infinite, ranks_get{}).then([&](const ranks& table) {
      answer = table;
    });
  });
  ensure(run_until([&] { return answer.has_value(); }), "the scheduler answers");
  return *answer;
}

bool Simulation::run_until(const std::function<bool()>& condition, Seconds limit) {
  const Instant end = world_->now() + actors::as_timespan(limit);
  while (!condition()) {
    if (world_->run_one()) continue;
    if (world_->now() >= end) return false;
    world_->advance(end);
  }
  return true;
}

void Simulation::run_for(Seconds duration) {
  run_until([] { return false; }, duration);
}

events::Ended Simulation::run_to_end() {
  ensure(run_until([this] { return world_->scheduler_has_quit; }), "the job ends");
  return std::get<events::Ended>(world_->history.back());
}

Simulation::Seconds Simulation::elapsed() const { return world_->now() - world_->start; }
Fabric& Simulation::fabric() { return world_->fabric; }
const std::vector<events::Event>& Simulation::history() const { return world_->history; }

const std::optional<Simulation::Exit>& Simulation::exit_of(int worker) const {
  return world_->processes.at(worker).exit;
}

}  // namespace troupe::sim

#include "actors/sim/simulation.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/control/job_shape.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

using namespace std::chrono_literals;
using sim::Simulation;

template <class Event>
std::vector<Event> all(const Simulation& simulation) {
  std::vector<Event> found;
  for (const events::Event& event : simulation.history()) {
    if (const auto* one = std::get_if<Event>(&event)) found.push_back(*one);
  }
  return found;
}

/// Three workers, some way into a job that would take very long.
struct Training : Simulation {
  explicit Training(std::uint64_t seed = 1)
      : Simulation(small_job({"cluster.workers=3", "train.epochs=1000000"}), small_facts(), seed) {
    add_workers(3);
    REQUIRE(run_until([&] { return history().size() > 5 + seed % 20; }));
  }
};

void check_whole_run(const std::vector<std::string>& settings, std::uint64_t seed) {
  INFO(join(settings), ", seed ", seed);
  const job::Job job = small_job(settings);
  const auto workers = static_cast<int>(job.cluster.workers);
  Simulation simulation(job, small_facts(), seed);
  simulation.add_workers(workers);
  const events::Ended ended = simulation.run_to_end();
  REQUIRE_MESSAGE(ended.status == ExitStatus::done, ended.reason);

  Step step = 0;
  std::vector<Step> evaluated;
  for (const events::Event& event : simulation.history()) {
    if (const auto* stepped = std::get_if<events::Stepped>(&event)) {
      CHECK(stepped->report.step == ++step);
      CHECK(stepped->samples == (step % 7 == 0 ? 4 : 16));
    } else if (const auto* evaluation = std::get_if<events::Evaluated>(&event)) {
      CHECK(evaluation->samples == 37);
      CHECK(evaluation->step == step);
      evaluated.push_back(step);
    }
  }
  CHECK(evaluated == std::vector<Step>{7, 14, 21});
  for (int worker = 0; worker < workers; ++worker) {
    CHECK(simulation.fabric().states.at(worker) ==
          sim::state_after(control::timeline_of(job, small_facts())));
    CHECK(simulation.exit_of(worker).value().status == ExitStatus::done);
  }
}

TEST_CASE("every step is applied once, on any layout and in any order of messages") {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    check_whole_run({"cluster.workers=1"}, seed);
    check_whole_run({"cluster.workers=3", "cluster.rings=2"}, seed);
    check_whole_run({"cluster.workers=5", "train.micro_batch=8"}, seed);  // some replicas idle
    check_whole_run({"cluster.workers=8", "cluster.stages=2", "cluster.shards=2"}, seed);
    for (const std::string schedule : schedule_names) {
      check_whole_run({"cluster.workers=8", "cluster.stages=4", "cluster.schedule=" + schedule},
                      seed);
    }
  }
  check_whole_run({"cluster.workers=300"}, 0);
}

TEST_CASE("a seed replays its run") {
  const auto duration_with = [](std::uint64_t seed) {
    Simulation simulation(small_job({"cluster.workers=3"}), small_facts(), seed);
    simulation.add_workers(3);
    simulation.run_to_end();
    return simulation.elapsed().count();
  };
  CHECK(duration_with(4) == duration_with(4));
  CHECK(duration_with(4) != duration_with(5));
}

TEST_CASE("the scheduler is not on a step's critical path") {
  Training simulation;
  simulation.run_for(1s);
  int steps_begun = 0;
  simulation.fabric().before_step = [&](int rank, Step /*step*/) { steps_begun += rank == 0; };
  simulation.run_for(150ms);
  const int usually = std::exchange(steps_begun, 0);
  simulation.set_scheduler_frozen(true);
  simulation.run_for(150ms);
  CHECK(steps_begun > usually * 8 / 10);
  simulation.run_for(2s);
  CHECK(steps_begun < usually * 2);  // and the window is no longer than it needs to be
}

TEST_CASE("members get their answer when all are in, and can ask for the other ranks") {
  Simulation simulation(small_job({"cluster.workers=2", "train.epochs=1000"}), small_facts(), 1);
  worker_reg on_later_host = simulation.next_registration();
  on_later_host.member.host = "zeta";
  simulation.add_worker(on_later_host);
  simulation.run_for(30s);
  CHECK(simulation.ask_for_ranks().rows.empty());

  simulation.add_workers(1);
  REQUIRE(simulation.run_until([&] { return !simulation.history().empty(); }));
  const ranks table = simulation.ask_for_ranks();
  CHECK(table.generation == 1);
  CHECK(table.rows.at(1).member.host == "zeta");
}

TEST_CASE("a member that does not belong is refused with the reason, and harms nothing") {
  Simulation simulation(small_job({"cluster.workers=2", "train.epochs=100"}), small_facts(), 1);
  simulation.add_workers(1);
  simulation.run_for(1s);
  const auto refusal_after = [&](auto change) {
    worker_reg registration = simulation.next_registration();
    change(registration);
    const int worker = simulation.add_worker(registration);
    REQUIRE(simulation.run_until([&] { return simulation.exit_of(worker).has_value(); }));
    CHECK(simulation.exit_of(worker)->status == ExitStatus::bad_input);
    return simulation.exit_of(worker)->reason;
  };
  check_contains(refusal_after([](worker_reg& one) { one.version = "0.0.1"; }), "'0.0.1'");
  check_contains(refusal_after([](worker_reg& one) { one.job_digest = "f00"; }), "another job");
  check_contains(refusal_after([](worker_reg& one) { one.group = "b"; }), "no group 'b'");
  check_contains(refusal_after([](worker_reg& one) { one.member.role = "cook"; }), "'cook'");
  check_contains(refusal_after([](worker_reg& one) { one.member.id = 1000; }),
                 "already registered");
  simulation.add_workers(1);
  simulation.run_for(10ms);
  check_contains(refusal_after([](worker_reg& /*one*/) {}), "already has its 2 workers");
  CHECK(simulation.run_to_end().status == ExitStatus::done);
}

TEST_CASE("a worker that leaves before all are in makes room for another") {
  Simulation simulation(small_job({"cluster.workers=2"}), small_facts(), 1);
  simulation.add_workers(1);
  simulation.run_for(1s);
  simulation.kill_worker(0);
  simulation.run_for(1s);
  simulation.add_workers(2);
  CHECK(simulation.run_to_end().status == ExitStatus::done);
}

TEST_CASE("registration and set-up have deadlines, which say who is missing") {
  Simulation simulation(small_job({"cluster.workers=2", "cluster.timeout=30", "cluster.lease=100"}),
                        small_facts(), 1);
  simulation.add_workers(1);
  SUBCASE("to register") {
    check_contains(simulation.run_to_end().reason, "with 1 of 2 workers registered");
  }
  SUBCASE("to load") {
    simulation.add_workers(1);
    REQUIRE(simulation.run_until([&] { return !simulation.history().empty(); }));
    simulation.set_worker_frozen(1, true);
    check_contains(simulation.run_to_end().reason, "waiting for worker 1 to load the model");
  }
  CHECK(simulation.elapsed() < 35s);
}

TEST_CASE("a killed worker ends the job at once, and is named rather than those it tripped up") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Training simulation(seed);
    const auto killed_at = simulation.elapsed();
    const auto victim = static_cast<int>(seed % 3);
    simulation.kill_worker(victim);
    const events::Ended ended = simulation.run_to_end();
    CHECK(ended.status == ExitStatus::failed);
    check_contains(ended.reason,
                   concat("worker ", victim, " (pid 100", victim, " on simulated) was lost"));
    CHECK(all<events::MemberLost>(simulation).size() == 1);
    CHECK(simulation.elapsed() - killed_at < 100ms);
    CHECK(simulation.exit_of((victim + 1) % 3).value().reason == ended.reason);
  }
}

TEST_CASE("a frozen worker is lost when its lease ends, and learns so when it wakes") {
  Training simulation;
  simulation.set_worker_frozen(1, true);
  simulation.run_for(7s);
  CHECK(all<events::Ended>(simulation).empty());
  check_contains(simulation.run_to_end().reason,
                 "worker 1 (pid 1001 on simulated) was lost: it was silent");
  CHECK(simulation.elapsed() < 11s);

  simulation.set_worker_frozen(1, false);
  REQUIRE(simulation.run_until([&] { return simulation.exit_of(1).has_value(); }));
  CHECK(simulation.exit_of(1)->status == ExitStatus::failed);
}

TEST_CASE("a job that was paused as a whole goes on") {
  Training simulation;
  for (const bool frozen : {true, false}) {
    simulation.set_scheduler_frozen(frozen);
    simulation.run_for(1s);  // the scheduler wakes first
    for (int worker = 0; worker < 3; ++worker) simulation.set_worker_frozen(worker, frozen);
    simulation.run_for(frozen ? 3600s : 1s);
  }
  CHECK(all<events::Ended>(simulation).empty());
  const std::size_t events = simulation.history().size();
  CHECK(simulation.run_until([&] { return simulation.history().size() > events + 100; }));
}

TEST_CASE("a slow step is no failure") {
  Simulation simulation(small_job({"cluster.workers=2", "train.steps=3"}), small_facts(), 1);
  simulation.fabric().longest_pass = 120s;
  simulation.add_workers(2);
  CHECK(simulation.run_to_end().status == ExitStatus::done);
  CHECK(simulation.elapsed() > 60s);
}

TEST_CASE("one rank's exception is reported once, and frees the ranks that wait for it") {
  Training simulation;
  simulation.fabric().before_step = [](int rank, Step /*step*/) {
    if (rank == 2) throw std::runtime_error("the model is on fire");
  };
  check_contains(simulation.run_to_end().reason, "worker 2 (pid 1002 on simulated) failed: ");
  check_contains(all<events::Ended>(simulation).at(0).reason, "the model is on fire");
  CHECK(all<events::Ended>(simulation).size() == 1);
  CHECK(simulation.elapsed() < 500ms);
}

TEST_CASE("a transport's error ends the job, if no first cause turns up") {
  Training simulation;
  simulation.fabric().lose_a_peer();
  check_contains(simulation.run_to_end().reason, "a peer closed its connection");
}

TEST_CASE("workers leave when their scheduler dies or stays silent") {
  Training simulation;
  std::string cause = "the connection to the scheduler closed";
  SUBCASE("killed") { simulation.kill_scheduler(); }
  SUBCASE("frozen") {
    simulation.set_scheduler_frozen(true);
    cause = "the scheduler was silent for 600 s";
  }
  for (int worker = 0; worker < 3; ++worker) {
    REQUIRE(simulation.run_until([&] { return simulation.exit_of(worker).has_value(); }));
    check_contains(simulation.exit_of(worker)->reason, cause);
  }
}

TEST_CASE("a stop reaches every worker, and a message of another generation is dropped") {
  Training simulation;
  simulation.send_to_scheduler(one_step_done{7, 0, {{.step = 1}}});
  simulation.send_to_scheduler(stop_request{ExitStatus::stopped, "enough"});
  CHECK(simulation.run_to_end().reason == "enough");
  CHECK(simulation.exit_of(2).value().status == ExitStatus::stopped);
}

}  // namespace
}  // namespace troupe::tests

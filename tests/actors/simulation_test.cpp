// Start-up and steps, with nothing going wrong.

#include "actors/sim/scenario.hpp"
#include "tests/actors/simulated.hpp"

namespace troupe::tests {
namespace {

using namespace std::chrono_literals;

void check_whole_run(const std::vector<std::string>& settings, std::uint64_t seed) {
  INFO(join(settings), ", seed ", seed);
  Simulated simulation(settings, seed);
  const auto workers = static_cast<int>(simulation.job.cluster.workers);
  simulation.add_workers(workers);
  const events::Ended ended = simulation.run_to_end();
  REQUIRE_MESSAGE(ended.status == ExitStatus::done, ended.reason);

  Step step = 0;
  for (const auto& stepped : simulation.all<events::Stepped>()) {
    CHECK(stepped.report.step == ++step);
    CHECK(stepped.samples == (step % 7 == 0 ? 4 : 16));
  }
  CHECK(step == 21);
  CHECK(simulation.all<events::Evaluated>().size() == 3);
  CHECK(simulation.all<events::Planned>().size() == 1);
  for (int worker = 0; worker < workers; ++worker) {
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
}

TEST_CASE("a seed replays its faults and all that follows from them") {
  const auto trace_of = [](std::uint64_t seed) {
    std::string trace;
    sim::run_scenario(seed, {.trace = [&](const std::string& line) { trace += line + '\n'; }});
    return trace;
  };
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const std::string trace = trace_of(seed);
    check_contains(trace, "* ");
    CHECK(trace == trace_of(seed));
    CHECK(trace != trace_of(seed + 1));
  }
}

TEST_CASE("the scheduler's messages grow in step with the workers") {
  const auto messages_each = [](int workers) {
    const sim::Outcome outcome = sim::run_scenario(0, {.workers = workers, .steps = 5});
    CHECK(outcome.violations.empty());
    return static_cast<double>(outcome.scheduler_messages) / workers;
  };
  CHECK(messages_each(1200) < 1.2 * messages_each(300));
}

TEST_CASE("the scheduler is not on a step's critical path") {
  Training simulation;
  simulation.run_for(1s);
  int steps_begun = 0;
  simulation.shared().before_step = [&](int rank, Step /*step*/) { steps_begun += rank == 0; };
  simulation.run_for(150ms);
  const int usually = std::exchange(steps_begun, 0);
  simulation.set_scheduler_frozen(true);
  simulation.run_for(150ms);
  CHECK(steps_begun > usually * 8 / 10);
  simulation.run_for(2s);
  CHECK(steps_begun < usually * 2);  // and the window is no longer than it needs to be
}

TEST_CASE("members get their ranks when all are in, and can ask for the others'") {
  Simulated simulation({"cluster.workers=2", "train.epochs=1000"});
  worker_reg on_later_host = simulation.next_registration();
  on_later_host.member.host = "zeta";
  simulation.add_worker(on_later_host);
  simulation.run_for(30s);
  CHECK(simulation.ask_for_ranks().rows.empty());
  CHECK(simulation.ask_for_status().phase == "waiting for 1 more worker");

  simulation.add_workers(1);
  simulation.next<events::Planned>();
  const ranks table = simulation.ask_for_ranks();
  CHECK(table.generation == 1);
  CHECK(table.rows.at(1).member.host == "zeta");
}

TEST_CASE("a member that does not belong is refused with the reason, and harms nothing") {
  Training simulation;
  const auto refusal_after = [&](auto change) {
    worker_reg registration = simulation.next_registration();
    change(registration);
    const auto exit = simulation.await_exit(simulation.add_worker(registration));
    CHECK(exit.status == ExitStatus::bad_input);
    return exit.reason;
  };
  check_contains(refusal_after([](worker_reg& one) { one.version = "0.0.1"; }), "'0.0.1'");
  check_contains(refusal_after([](worker_reg& one) { one.job_digest = "f00"; }), "another job");
  check_contains(refusal_after([](worker_reg& one) { one.group = "b"; }), "no group 'b'");
  check_contains(refusal_after([](worker_reg& one) { one.member.role = "cook"; }), "'cook'");
  check_contains(refusal_after([](worker_reg& one) { one.member.id = 1000; }),
                 "already registered");
  simulation.run_steps(10);
  CHECK(simulation.all<events::Planned>().size() == 1);
}

TEST_CASE("a worker that dies before all are in makes room for another") {
  Simulated simulation({"cluster.workers=2"});
  simulation.add_workers(1);
  simulation.run_for(1s);
  simulation.kill_worker(0);
  simulation.run_for(1s);
  simulation.add_workers(2);
  CHECK(simulation.run_to_end().status == ExitStatus::done);
}

TEST_CASE("registration has a deadline, which says who is missing") {
  Simulated simulation({"cluster.workers=2", "cluster.timeout=30"});
  simulation.add_workers(1);
  check_contains(simulation.run_to_end().reason, "with 1 of 2 workers registered");
  CHECK(simulation.elapsed() < 35s);
}

TEST_CASE("set-up has a deadline, which says who is late and for what") {
  Simulated simulation(
      {"cluster.workers=2", "cluster.timeout=30", "cluster.lease=100", "cluster.max_restarts=0"});
  simulation.add_workers(2);
  simulation.next<events::Decided>();
  simulation.set_worker_frozen(1, true);
  check_contains(simulation.run_to_end().reason,
                 "waited 30 s (cluster.timeout) for worker 1 to load the model");
}

TEST_CASE("a message of another generation is dropped") {
  Training simulation;
  simulation.send_to_scheduler(one_step_done{7, 0, {{.step = 1}}});
  simulation.run_steps(10);
  CHECK(simulation.all<events::Ended>().empty());
}

}  // namespace
}  // namespace troupe::tests

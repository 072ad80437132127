// What each kind of failure costs. cluster-sim mixes them, and checks only that nothing is wrong.

#include "tests/actors/simulated.hpp"

namespace troupe::tests {
namespace {

using namespace std::chrono_literals;

std::vector<int> pids_in(const events::Planned& planned) {
  std::vector<int> pids;
  pids.reserve(planned.members.size());
  for (const RankedMember& row : planned.members) pids.push_back(row.member.pid);
  return pids;
}

TEST_CASE("survivors go on at once, from memory, and no published step runs again") {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    Training simulation({}, seed);
    const auto victim = static_cast<int>(seed % 3);
    simulation.kill_worker(victim);
    const auto recovered = simulation.next<events::Recovered>();
    CHECK(!recovered.from_checkpoint);
    CHECK(recovered.workers == 2);
    CHECK(recovered.seconds < 0.1);
    check_contains(recovered.cause, concat("worker ", victim, " (pid 100", victim));
    CHECK(simulation.all<events::MemberLost>().size() == 1);
    CHECK(std::ssize(simulation.all<events::Stepped>()) == simulation.folder().step());
  }
}

TEST_CASE("a spare takes the place of a lost worker, and survivors keep their stages") {
  Training simulation({"cluster.workers=4", "cluster.stages=2", "cluster.spares=1"});
  simulation.run_for(100ms);
  const std::vector<int> before = pids_in(simulation.all<events::Planned>().back());
  simulation.kill_worker(before[0] - 1000);
  const std::vector<int> after = pids_in(simulation.next<events::Planned>());
  REQUIRE(after.size() == 4);
  CHECK(after[1] == before[1]);
  CHECK(after[3] == before[3]);
  CHECK(!simulation.next<events::Recovered>().from_checkpoint);
}

TEST_CASE("workers that make no whole replica wait as spares") {
  Training simulation({"cluster.workers=4", "cluster.stages=2"});
  simulation.kill_worker(3);
  CHECK(simulation.next<events::Recovered>().workers == 2);
  CHECK(simulation.ask_for_status().members.back().doing == "waiting for a place");
  simulation.add_workers(1);
  CHECK(simulation.next<events::Planned>().members.size() == 4);
  simulation.run_steps(5);
}

TEST_CASE("a stage's only copy comes back from the newest checkpoint") {
  Training simulation({"cluster.workers=2", "cluster.stages=2", "checkpoint.every=10"});
  simulation.run_steps(30);
  simulation.kill_worker(1);
  simulation.run_for(1s);
  CHECK(simulation.ask_for_status().phase == "waiting for 1 more worker");
  const Step saved = simulation.folder().saved_step();
  simulation.add_workers(1);
  const auto recovered = simulation.next<events::Recovered>();
  CHECK(recovered.from_checkpoint);
  CHECK(recovered.step == saved);
  CHECK(saved >= 20);
}

TEST_CASE("a worker that is frozen or cut off is dropped when its lease ends, and rejoins empty") {
  Training simulation;
  auto set = &Training::set_worker_frozen;
  SUBCASE("frozen") {}
  SUBCASE("cut off") { set = &Training::set_worker_cut_off; }
  (simulation.*set)(1, true);
  simulation.run_for(7s);
  CHECK(simulation.all<events::MemberLost>().empty());
  check_contains(simulation.next<events::Recovered>().cause, "it was silent for 10 s");
  CHECK(simulation.elapsed() < 11s);

  (simulation.*set)(1, false);
  const auto journal = simulation.next<events::Decided>().journal;
  REQUIRE(journal.members.size() == 3);
  CHECK(journal.members[0].carries_state);
  CHECK(!journal.members[1].carries_state);
  simulation.run_steps(5);
}

TEST_CASE("a supervisor replaces a frozen worker, which is sent away when it wakes") {
  Simulated simulation(Training::endless({"cluster.lease=1"}));
  simulation.supervise();
  simulation.run_steps(5);
  simulation.set_worker_frozen(0, true);
  CHECK(simulation.next<events::Planned>().members.size() == 2);
  CHECK(pids_in(simulation.next<events::Planned>()) == std::vector{1001, 1002, 1003});
  simulation.set_worker_frozen(0, false);
  CHECK(simulation.await_exit(0).status == ExitStatus::done);
  simulation.run_for(1s);
  CHECK(simulation.live_workers() == std::vector{1, 2, 3});
}

TEST_CASE("a job that was paused as a whole goes on") {
  Training simulation;
  for (const bool frozen : {true, false}) {
    simulation.set_scheduler_frozen(frozen);
    simulation.run_for(1s);  // the scheduler wakes first
    for (int worker = 0; worker < 3; ++worker) simulation.set_worker_frozen(worker, frozen);
    simulation.run_for(frozen ? 3600s : 1s);
  }
  simulation.run_steps(100);
  CHECK(simulation.all<events::Planned>().size() == 1);
}

TEST_CASE("a slow step is no failure") {
  Simulated simulation({"cluster.workers=2", "train.steps=3"});
  simulation.add_workers(2);
  simulation.shared().before_step = [&](int /*rank*/, Step /*step*/) {
    simulation.shared().longest_pass = 50s;
  };
  CHECK(simulation.run_to_end().status == ExitStatus::done);
  CHECK(simulation.all<events::Planned>().size() == 1);
  CHECK(simulation.elapsed() > 60s);
}

TEST_CASE("a stalled step is reported once, with who waits for whom and in what") {
  std::vector<std::string> settings = {"cluster.lease=5"};
  std::string waits =
      "workers 0, 1: waiting in the gradient all-reduce for worker 2; worker 2: computing";
  SUBCASE("replicas") {}
  SUBCASE("stages") {
    settings.emplace_back("cluster.stages=3");
    waits =
        "worker 1: waiting in a receive for worker 2; worker 0: waiting in a receive for worker 1";
  }
  Training simulation(settings);
  bool has_stalled = false;
  simulation.shared().before_step = [&](int rank, Step /*step*/) {
    if (rank == 2 && !std::exchange(has_stalled, true)) simulation.stall_worker(2, 30s);
  };
  check_contains(simulation.next<events::Notice>().text, waits);
  CHECK(simulation.ask_for_status().members.at(2).doing == "computing");
  simulation.run_steps(10);
  CHECK(simulation.all<events::Notice>().size() == 1);
  CHECK(simulation.all<events::Planned>().size() == 1);
}

TEST_CASE("a device that never halts is dropped at the deadline") {
  Training simulation({"cluster.timeout=20"});
  simulation.shared().before_step = [&](int rank, Step /*step*/) {
    if (rank == 2) simulation.stall_worker(2, 1h);
  };
  simulation.run_for(1s);
  simulation.kill_worker(0);
  CHECK(simulation.next<events::Recovered>().workers == 1);
  check_contains(simulation.await_exit(2).reason, "did not come to a halt");
}

TEST_CASE("an exception that passes costs a retry, and one that repeats ends the job with it") {
  Training simulation;
  int throws = 1;
  simulation.shared().before_step = [&](int rank, Step /*step*/) {
    if (rank == 2 && throws-- > 0) throw std::runtime_error(concat("on fire, ", throws, " to go"));
  };
  CHECK(simulation.next<events::Recovered>().workers == 3);
  simulation.run_steps(2);
  throws = 100;
  CHECK(simulation.run_to_end().reason ==
        "worker 2 (pid 1002 on host-1000000) failed: on fire, 99 to go; gave up after 2 restarts "
        "with no new step");
}

TEST_CASE("a newcomer that fails is dropped, and does not take the job with it") {
  Simulated simulation(Training::endless({"cluster.workers=1"}));
  simulation.supervise();
  simulation.shared().before_step = [](int rank, Step /*step*/) {
    if (rank == 1) throw std::runtime_error("out of memory");
  };
  simulation.run_steps(5);
  simulation.answer_to(scale_request{2});
  CHECK(simulation.next<events::MemberLost>().cause == "out of memory");
  simulation.run_steps(200);
  CHECK(simulation.live_workers() == std::vector{0});
  CHECK(simulation.all<events::MemberLost>().size() == 1);
}

TEST_CASE("a crash that always comes some steps after the checkpoint ends the job") {
  Simulated simulation({"cluster.max_restarts=4", "checkpoint.every=5"});
  simulation.supervise();
  simulation.shared().before_step = [&](int /*rank*/, Step step) {
    if (step == 14)
      simulation.after(0s, [&] { simulation.kill_worker(simulation.live_workers().at(0)); });
  };
  const events::Ended ended = simulation.run_to_end();
  CHECK(ended.status == ExitStatus::failed);
  check_contains(ended.reason, "was lost: its connection closed; gave up after 4 restarts");
}

TEST_CASE("with no restarts allowed, the lost worker is named rather than those it tripped up") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    Training simulation({"cluster.max_restarts=0"}, seed);
    simulation.kill_worker(1);
    const events::Ended ended = simulation.run_to_end();
    CHECK(ended.reason == "worker 1 (pid 1001 on host-1000000) was lost: its connection closed");
    CHECK(simulation.exit_of(0).value().reason == ended.reason);
    CHECK(simulation.folder().saved_step() == ended.step);
  }
}

TEST_CASE("workers outlive their scheduler, and go on from memory under the next") {
  for (std::uint64_t seed = 0; seed < 30; ++seed) {
    Training simulation({}, seed);
    simulation.kill_scheduler();
    simulation.run_for(60s);
    simulation.start_scheduler(simulation.job);
    const auto recovered = simulation.next<events::Recovered>();
    CHECK(!recovered.from_checkpoint);
    CHECK(recovered.workers == 3);
    CHECK(std::ssize(simulation.all<events::Stepped>()) == simulation.folder().step());
  }
}

TEST_CASE("but not under one whose job has other keys") {
  Training simulation({"checkpoint.every=4"});
  simulation.kill_scheduler();
  simulation.job.optimizer.options.lr *= 2;
  simulation.start_scheduler(simulation.job);
  const Step saved = simulation.folder().saved_step();
  CHECK(simulation.next<events::Planned>().step == saved);
  simulation.run_steps(5);
}

TEST_CASE("workers give up on a scheduler at the deadline") {
  Training simulation;
  std::string cause = "was not started again within 600 s";
  SUBCASE("killed") { simulation.kill_scheduler(); }
  SUBCASE("frozen") {
    simulation.set_scheduler_frozen(true);
    cause = "the scheduler was silent for 600 s";
  }
  for (int worker = 0; worker < 3; ++worker)
    check_contains(simulation.await_exit(worker).reason, cause);
}

TEST_CASE("a job grows and shrinks between steps") {
  Simulated simulation(Training::endless({"cluster.workers=2", "cluster.stages=2"}));
  simulation.supervise();
  simulation.run_steps(5);
  CHECK(simulation.answer_to(scale_request{3}).status == ExitStatus::bad_input);
  CHECK(simulation.answer_to(scale_request{0}).status == ExitStatus::bad_input);
  for (const std::size_t workers : {4, 2}) {
    CHECK(simulation.answer_to(scale_request{static_cast<int>(workers)}).status ==
          ExitStatus::done);
    CHECK(simulation.next<events::Planned>().members.size() == workers);
    simulation.run_steps(20);
    CHECK(simulation.live_workers().size() == workers);
  }
  simulation.add_workers(2);
  CHECK(simulation.next<events::Planned>().members.size() == 4);
  simulation.run_steps(20);
  CHECK(simulation.live_workers().size() == 4);
  CHECK(simulation.all<events::Recovered>().empty());
  CHECK(simulation.folder().saved_step() == 0);
}

TEST_CASE("a worker that is asked to leave is not replaced, and the last copy saves first") {
  Simulated simulation(Training::endless({"cluster.workers=2"}));
  simulation.supervise();
  simulation.run_steps(5);
  simulation.ask_to_leave(0);
  CHECK(simulation.await_exit(0).status == ExitStatus::stopped);
  simulation.run_steps(100);
  CHECK(simulation.live_workers() == std::vector{1});
  CHECK(simulation.folder().saved_step() == 0);

  simulation.ask_to_leave(1);
  CHECK(simulation.await_exit(1).status == ExitStatus::stopped);
  CHECK(simulation.folder().saved_step() == simulation.folder().step());
  simulation.run_steps(5);
  CHECK(std::ssize(simulation.all<events::Stepped>()) == simulation.folder().step());
  CHECK(simulation.all<events::MemberLost>().empty());
}

}  // namespace
}  // namespace troupe::tests

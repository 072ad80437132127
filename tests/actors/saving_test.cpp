// When the scheduler saves, and what a stop does.

#include "tests/actors/simulated.hpp"

namespace troupe::tests {
namespace {

using namespace std::chrono_literals;

const stop_request stop{ExitStatus::stopped, "enough"};

std::vector<Step> saved_steps(const Simulated& simulation) {
  std::vector<Step> steps;
  for (const auto& saved : simulation.all<events::Saved>()) steps.push_back(saved.step);
  return steps;
}

TEST_CASE("checkpoints come by steps, however slow the disk, and at the end") {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    Simulated simulation({"cluster.workers=2", "checkpoint.every=4"}, seed);
    simulation.add_workers(2);
    simulation.run_to_end();
    CHECK(saved_steps(simulation) == std::vector<Step>{4, 8, 12, 16, 20, 21});
    CHECK(simulation.all<events::Saved>().at(1).cursor == Cursor{2, 16});
  }
}

TEST_CASE("or by time, or on request") {
  Training simulation({"checkpoint.every=2s"});
  simulation.run_for(5s);
  CHECK(saved_steps(simulation).size() == 2);
  const Step asked_at = simulation.folder().step();
  CHECK(simulation.answer_to(checkpoint_request{}).status == ExitStatus::done);
  CHECK(saved_steps(simulation).at(2) >= asked_at);
}

TEST_CASE("a checkpoint that fails is reported, and only the last one fails the job") {
  Training simulation;
  simulation.shared().failing_writes = 1;
  check_contains(simulation.answer_to(checkpoint_request{}).text, sim::full_disk);
  simulation.run_steps(10);
  CHECK(simulation.all<events::NotSaved>().size() == 1);

  simulation.shared().failing_writes = 1;
  simulation.send_to_scheduler(stop);
  const events::Ended ended = simulation.run_to_end();
  CHECK(ended.status == ExitStatus::failed);
  check_contains(ended.reason, sim::full_disk);
}

TEST_CASE("a stop saves the last step, whoever hears of it first and whoever dies meanwhile") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    INFO("seed ", seed);
    Training simulation({"cluster.workers=4", "cluster.stages=2"}, seed);
    sim::Random random(seed);
    const auto soon = [&] { return sim::up_to(20ms, random); };
    for (int worker = 0; worker < 4; ++worker) {
      simulation.after(soon(), [&, worker] { simulation.ask_to_leave(worker); });
    }
    simulation.after(soon(), [&] { simulation.send_to_scheduler(stop); });
    // Once others have left it may be a last copy, which no one could make up for.
    if (seed % 2 == 0) simulation.kill_worker(static_cast<int>(random() % 4));

    const events::Ended ended = simulation.run_to_end();
    CHECK(ended.status == ExitStatus::stopped);
    CHECK(ended.reason == "enough");
    CHECK(simulation.folder().saved_step() == simulation.folder().step());
  }
}

TEST_CASE("a stop that cannot save ends when the grace does") {
  Training simulation({"checkpoint.grace=3"});
  simulation.set_worker_frozen(1, true);
  simulation.send_to_scheduler(stop);
  check_contains(simulation.next<events::Ended>().reason, "within 3 s (checkpoint.grace)");
  CHECK(simulation.elapsed() < 4s);
  CHECK(simulation.await_exit(0).status == ExitStatus::stopped);
}

TEST_CASE("a stop before the start ends at once") {
  Simulated simulation({"cluster.workers=2"});
  simulation.add_workers(1);
  simulation.run_for(1s);
  simulation.send_to_scheduler(stop);
  CHECK(simulation.run_to_end().status == ExitStatus::stopped);
  CHECK(simulation.elapsed() < 1100ms);
}

}  // namespace
}  // namespace troupe::tests

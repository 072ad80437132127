// What a partition survives, and at what cost.

#include "runtime/plan/parity_groups.hpp"
#include "tests/actors/simulated.hpp"

namespace troupe::tests {
namespace {

using namespace std::chrono_literals;

const std::string parameters = "cluster.partition=parameters";

std::string notices_of(const Simulated& simulation) {
  std::string text;
  for (const auto& notice : simulation.all<events::Notice>()) text += notice.text + '\n';
  return text;
}

TEST_CASE("a partition goes on from memory through one loss after another") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Training simulation({parameters, "cluster.workers=4"}, seed);
    for (int lost = 0; lost < 3; ++lost) {
      simulation.run_for(std::chrono::microseconds(97 * seed));
      simulation.kill_worker(static_cast<int>((seed + lost) % 4));
      const auto recovered = simulation.next<events::Recovered>();
      CHECK(!recovered.from_checkpoint);
      CHECK(recovered.workers == 3 - lost);
    }
  }
}

TEST_CASE("a loss while a newcomer is dealt its ranges costs no step") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Training simulation({parameters}, seed);
    simulation.add_workers(1);
    simulation.next<events::Planned>();
    simulation.run_for(std::chrono::microseconds(40 * seed));
    simulation.kill_worker(static_cast<int>(seed % 4));
    CHECK(!simulation.next<events::Recovered>().from_checkpoint);
  }
}

TEST_CASE("each parity group makes up for one loss") {
  const auto goes_back = [](int other) {
    Training simulation({parameters, "cluster.workers=10"});
    simulation.kill_worker(0);
    simulation.kill_worker(other);
    const bool went_back = simulation.next<events::Recovered>().from_checkpoint;
    if (went_back) check_contains(notices_of(simulation), "workers 0, 2 of one parity group");
    return went_back;
  };
  CHECK(!goes_back(1));
  CHECK(goes_back(2));
}

TEST_CASE("a parity group has at most 8 ranks, and one from each host if that can be") {
  const auto groups = [](const Mesh& mesh, int ranks_per_host) {
    return plan::count_parity_groups(mesh, {{.ranks_per_host = ranks_per_host}});
  };
  CHECK(groups({1}, 1) == 0);
  CHECK(groups({8}, 8) == 1);
  CHECK(groups({17}, 1) == 3);
  CHECK(groups({12}, 4) == 4);
  CHECK(groups({4}, 3) == 1);
  CHECK(groups({4, 2}, 4) == 2);
  CHECK(plan::parity_group_of(5, {12}, 4) == std::vector{1, 5, 9});
  CHECK(plan::parity_group_of(3, {4, 2}, 2) == std::vector{3, 7});
  CHECK(plan::parity_group_of(1, {1, 3}, 1) == std::vector{0, 1, 2});
}

TEST_CASE("where the ranges would no longer fit, it waits for a replacement") {
  job::Facts facts = small_facts();
  facts.layers.front().bytes["frozen"] = {.weights = 1'200'000};
  const job::Job job = small_job(Training::endless({parameters, "cluster.workers=4"}));
  sim::Simulation simulation(job, facts, 1);
  const auto add_worker = [&] {
    worker_reg registration = simulation.next_registration();
    registration.member.site.memory_bytes = 500'000;  // four take 400,000 each, and three 600,000
    registration.member.site.shares_memory = false;
    simulation.add_worker(registration);
  };
  const auto reaches = [&](Step step) {
    return simulation.run_until([&] { return simulation.folder().step() >= step; }, 10s);
  };
  for (int worker = 0; worker < 4; ++worker) add_worker();
  REQUIRE(reaches(10));
  simulation.kill_worker(2);
  CHECK(!reaches(100));
  const Step step = simulation.folder().step();
  add_worker();
  CHECK(reaches(100));
  std::vector<Step> starts;
  for (const events::Event& event : simulation.history()) {
    if (const auto* planned = std::get_if<events::Planned>(&event)) starts.push_back(planned->step);
  }
  REQUIRE(starts.size() == 2);
  CHECK(starts.back() >= step);
  CHECK(simulation.shared().violations.empty());
}

}  // namespace

}  // namespace troupe::tests

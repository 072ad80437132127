#include <doctest/doctest.h>

#include "runtime/scheduler/report/gauges.hpp"
#include "runtime/scheduler/stragglers.hpp"

namespace troupe {
namespace {

struct Lap {
  double seconds;
  double idle_share;
};

/// What is said of ranks that each repeat their steps, which take a second in all, for 20 seconds.
std::vector<std::string> verdicts_on(const std::vector<std::vector<Lap>>& ranks) {
  scheduler::Stragglers stragglers(static_cast<int>(ranks.size()));
  std::vector<std::string> verdicts;
  for (int second = 0; second < 20; ++second) {
    for (int rank = 0; rank < std::ssize(ranks); ++rank) {
      one_step_done report{.rank = rank};
      double time = second;
      for (const Lap& lap : ranks[rank])
        report.steps.push_back({.time = time += lap.seconds, .idle_share = lap.idle_share});
      const scheduler::Instant now = scheduler::Instant() + std::chrono::seconds(second);
      if (const auto text = stragglers.record(report, now)) verdicts.push_back(*text);
    }
  }
  return verdicts;
}

TEST_CASE("the rank that the others wait for is named once") {
  const auto verdicts = verdicts_on({{{1, 0.6}}, {{1, 0.5}}, {{1, 0.1}}, {{1, 0.7}}});
  REQUIRE(verdicts.size() == 1);
  CHECK(verdicts[0].starts_with("worker 2 is the slowest"));
  CHECK(verdicts[0].find("idle 60% of each step, and it 10%") != std::string::npos);
}

TEST_CASE("no rank is named if all wait alike, or only one waits") {
  CHECK(verdicts_on({{{1, 0.8}}, {{1, 0.7}}}).empty());
  CHECK(verdicts_on({{{1, 0.1}}, {{1, 0.1}}, {{1, 0.9}}, {{1, 0.1}}}).empty());
}

TEST_CASE("a rank that waits in one long step among many counts as waiting") {
  std::vector<Lap> in_bursts(9, {0.02, 0});
  in_bursts.push_back({0.82, 0.97});
  const auto verdicts = verdicts_on({in_bursts, std::vector<Lap>(10, {0.1, 0})});
  REQUIRE(verdicts.size() == 1);
  CHECK(verdicts[0].starts_with("worker 1"));
}

TEST_CASE("a job is unhealthy once it has failed, or has stood still for too long") {
  job::Job job;
  job.cluster.timeout = 60;
  report::Gauges gauges(job, 0, 100);
  CHECK_FALSE(gauges.ailment(1000));  // its workers may be in a queue

  gauges.add(events::Stepped{{.step = 7}}, 1000);
  gauges.add(events::Notice{"no headway"}, 1050);
  CHECK_FALSE(gauges.ailment(1060));
  CHECK(gauges.ailment(1061).value().starts_with("the job has been at step 7 for 61 s"));

  gauges.add(events::Evaluated{.step = 7}, 1070);
  CHECK_FALSE(gauges.ailment(1071));
  gauges.add(events::Ended{ExitStatus::failed}, 1072);
  CHECK(gauges.ailment(1072).value() == "the job has failed");
}

}  // namespace
}  // namespace troupe

#pragma once

#include <string>
#include <vector>

#include "actors/sim/simulation.hpp"
#include "messages/text.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {

/// A simulation of `small_job`, which must end with no violation.
struct Simulated : sim::Simulation {
  explicit Simulated(const std::vector<std::string>& settings, std::uint64_t seed = 1)
      : Simulation(small_job(settings), small_facts(), seed), job(small_job(settings)) {}
  Simulated(const Simulated&) = delete;
  Simulated& operator=(const Simulated&) = delete;
  ~Simulated() { CHECK(join(shared().violations) == ""); }

  template <class Event>
  std::vector<Event> all() const {
    std::vector<Event> found;
    for (const events::Event& event : history()) {
      if (const auto* one = std::get_if<Event>(&event)) found.push_back(*one);
    }
    return found;
  }

  /// Runs until one more such event is published.
  template <class Event>
  Event next() {
    std::size_t seen = history().size();
    REQUIRE(run_until(
        [&] {
          while (seen < history().size() && !std::holds_alternative<Event>(history()[seen])) ++seen;
          return seen < history().size();
        },
        std::chrono::minutes(15)));
    return std::get<Event>(history()[seen]);
  }

  void run_steps(Step count) {
    const Step goal = folder().step() + count;
    REQUIRE(run_until([&] { return folder().step() >= goal; }));
  }

  Exit await_exit(int worker) {
    REQUIRE(run_until([&] { return exit_of(worker).has_value(); }));
    return *exit_of(worker);
  }

  void run_for(Seconds duration) {
    run_until([] { return false; }, duration);
  }

  /// Runs until the scheduler has quit, and gives its last event.
  events::Ended run_to_end() {
    REQUIRE(run_until([this] { return !has_scheduler(); }));
    return std::get<events::Ended>(history().back());
  }

  ranks ask_for_ranks() { return answer_to<ranks>(ranks_get{}); }
  job_status ask_for_status() { return answer_to<job_status>(status_get{}); }

  template <class Answer = command_result>
  Answer answer_to(const auto& request) {
    std::optional<Answer> answer;
    command<Answer>(request, [&](const Answer& result) { answer = result; });
    REQUIRE(run_until([&] { return answer.has_value(); }));
    return *answer;
  }

  job::Job job;
};

/// Workers that were started by hand, some way into a job that would take very long.
struct Training : Simulated {
  explicit Training(const std::vector<std::string>& settings = {}, std::uint64_t seed = 1)
      : Simulated(endless(settings), seed) {
    add_workers(static_cast<int>(job.cluster.workers + job.cluster.spares));
    run_steps(5 + static_cast<Step>(seed % 20));
  }

  static std::vector<std::string> endless(std::vector<std::string> settings) {
    settings.insert(settings.begin(),
                    {"cluster.workers=3", "train.epochs=1000000", "train.eval_every=1000000"});
    return settings;
  }
};

}  // namespace troupe::tests

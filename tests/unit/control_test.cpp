#include <cmath>

#include "runtime/control/crew.hpp"
#include "runtime/control/scoreboard.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

/// At steps 1, 2, and so on.
std::vector<events::Evaluated> evaluations_of(const std::string& metric,
                                              const std::vector<double>& values) {
  std::vector<events::Evaluated> evaluations;
  evaluations.reserve(values.size());
  for (const double value : values) {
    evaluations.push_back(
        {.step = std::ssize(evaluations) + 1, .totals = {{metric, value * 4, 4}}});
  }
  return evaluations;
}

TEST_CASE("the best checkpoint is by the metric's own direction, and a tie or a NaN never wins") {
  const job::Job job = small_job({"checkpoint.best=accuracy"});
  const control::Scoreboard scores(job, evaluations_of("accuracy", {0.5, 0.75, 0.75, NAN, 0.25}));
  CHECK(scores.beats(1, 0));
  CHECK(scores.beats(2, 1));
  CHECK(!scores.beats(3, 2));
  CHECK(!scores.beats(4, 0));
  CHECK(!scores.beats(5, 2));

  const job::Job reversed = small_job({"checkpoint.best=accuracy", "checkpoint.goal=min"});
  CHECK(control::Scoreboard(reversed, evaluations_of("accuracy", {0.5, 0.25})).beats(2, 1));
}

TEST_CASE("patience counts evaluations since the last gain of more than min_delta") {
  const job::Job job = small_job({"train.patience=2", "train.min_delta=0.25"});
  control::Scoreboard scores(job, evaluations_of("loss", {3, 2.875, 2.5, 2.375, 2.25}));
  check_contains(scores.reason_to_stop_at(5).value(), "loss has not improved in 2 evaluations");
  scores.rewind(4);
  CHECK(!scores.reason_to_stop_at(4));
}

TEST_CASE("a supervisor gives up on processes that never get ready") {
  control::Crew crew;
  crew.on({.wanted = {{worker_role, 1}}});
  int starts = 0;
  for (; !crew.vacancies().empty(); ++starts) {
    crew.on_start(starts, 0);
    crew.on_exit(starts, 127);
  }
  CHECK(starts == 1 + control::Crew::most_false_starts);
  CHECK(crew.has_given_up());
}

}  // namespace
}  // namespace troupe::tests

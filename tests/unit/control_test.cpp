#include <cmath>

#include "runtime/scheduler/incidents.hpp"
#include "runtime/scheduler/process_pool.hpp"
#include "runtime/scheduler/progress.hpp"
#include "runtime/scheduler/scoreboard.hpp"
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
  const scheduler::Scoreboard scores(job, evaluations_of("accuracy", {0.5, 0.75, 0.75, NAN, 0.25}));
  CHECK(scores.beats(1, 0));
  CHECK(scores.beats(2, 1));
  CHECK(!scores.beats(3, 2));
  CHECK(!scores.beats(4, 0));
  CHECK(!scores.beats(5, 2));

  const job::Job reversed = small_job({"checkpoint.best=accuracy", "checkpoint.goal=min"});
  CHECK(scheduler::Scoreboard(reversed, evaluations_of("accuracy", {0.5, 0.25})).beats(2, 1));
}

TEST_CASE("patience counts evaluations since the last gain of more than min_delta") {
  const job::Job job = small_job({"train.patience=2", "train.min_delta=0.25"});
  scheduler::Scoreboard scores(job, evaluations_of("loss", {3, 2.875, 2.5, 2.375, 2.25}));
  check_contains(scores.reason_to_stop_at(5).value(), "loss has not improved in 2 evaluations");
  scores.rewind(4);
  CHECK(!scores.reason_to_stop_at(4));
}

TEST_CASE("a supervisor gives up on processes that never get ready") {
  scheduler::ProcessPool pool;
  pool.on({.wanted = {{worker_role, 1}}});
  int starts = 0;
  for (; !pool.vacancies().empty(); ++starts) {
    pool.on_start(starts, 0);
    pool.on_exit(starts, 127);
  }
  CHECK(starts == 1 + scheduler::ProcessPool::most_false_starts);
  CHECK(pool.has_given_up());
}

TEST_CASE("a supervisor replaces a member that does not come back to a new scheduler") {
  scheduler::ProcessPool pool(server_role);
  const Headcounts two = {{server_role, 2}};
  pool.on_start(1, 0);
  pool.on_start(2, 1);
  pool.on({.wanted = two, .ready = {{.pid = 1}, {.pid = 2}}, .has_had_a_lease = true});
  pool.on_scheduler_gone();
  pool.on({.wanted = two, .ready = {{.pid = 2}}});
  CHECK(pool.vacancies().empty());
  pool.on({.wanted = two, .has_had_a_lease = true});
  CHECK(pool.vacancies() == std::vector{2});
}

TEST_CASE("an outage that has gone back to a checkpoint says so, whatever follows") {
  scheduler::Incidents incidents(10);
  incidents.note_going_back();  // at the start of a run
  incidents.count(scheduler::Incidents::Kind::loss, "a worker", {});
  CHECK(!incidents.end_outage().value().went_back);
  incidents.count(scheduler::Incidents::Kind::loss, "a server", {});
  incidents.note_going_back();
  incidents.count(scheduler::Incidents::Kind::loss, "a worker", {});
  CHECK(incidents.end_outage().value().went_back);
}

TEST_CASE("no step is granted while the best checkpoint is being written") {
  const job::Job job = small_job({"checkpoint.best=loss"});
  scheduler::Actions actions;
  const events::Past past{.step = 1, .evaluations = evaluations_of("loss", {3})};
  scheduler::History history(job, {160, 16, 10, 1}, past, actions);
  scheduler::Saver saver(job.checkpoint, 0, actions, {});
  scheduler::Progress progress(job, 1, {.plans = {{}}, .addresses = {""}}, history, saver, actions,
                               {});
  const auto grants = [&] {
    progress.advance(scheduler::Progress::Aim::train, {});
    return std::ranges::any_of(actions, [](const auto& action) {
      const auto* order = std::get_if<scheduler::ToAllStages>(&action);
      return order && std::holds_alternative<one_step_start>(order->message);
    });
  };
  CHECK(!grants());
  saver.on(checkpoint_published{1, 1, "folder", "", 1}, {});
  CHECK(grants());
}

}  // namespace
}  // namespace troupe::tests

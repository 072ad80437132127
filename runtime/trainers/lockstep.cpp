// The mode `sync`. Every worker stages its part of a step on the servers, and only after a vote,
// which shows that all have, does any commit it. So whoever is lost, and whenever, each shard has
// either applied the whole step or can still do so.

#include <numeric>

#include "runtime/control/step_runner.hpp"
#include "runtime/os/host.hpp"
#include "runtime/trainers/learner.hpp"
#include "runtime/trainers/routines.hpp"
#include "runtime/trainers/updates.hpp"

namespace troupe::trainers {
namespace {

class Lockstep : public Routine {
 public:
  explicit Lockstep(const Workshop& shop) : shop_(shop), learner_(shop, shop.open_tables()) {}

  void run(Step first, Step last) override {
    for (Step step = first; step <= last && !shop_.stop.stop_requested(); ++step) {
      const Vote vote = cast(stage(step), step);
      const StepOutcome outcome = control::judge(shop_.job.train, vote, step);
      tables::Commit commit{step};
      if (outcome == StepOutcome::applied && !shop_.job.train.infer)
        commit.update = update_for(shop_, vote, step);
      client().ask_all(commit);
      if (const auto chores = chores_after(shop_, step)) client().ask_all(*chores);
      shop_.reports.add(control::report_of(vote, step, outcome, os::unix_time()));
    }
  }

  void write_back(tables::Client& client) override {
    if (shop_.plan.rank == 0) learner_.lane().store_buffers(client);
  }

 private:
  tables::Client& client() { return learner_.client(); }

  /// Gives this worker's own vote.
  Vote stage(Step step) {
    std::optional<NamedTensors> samples = shop_.read(step);
    if (!samples) return {};
    const Batch batch = learner_.request(std::move(*samples));
    Lesson lesson = learner_.learn(batch, learner_.receive(), step);
    if (shop_.job.train.infer) return lesson.vote;
    client().ask_each([&](std::size_t shard) {
      return tables::Stage{step, shop_.plan.rank, std::move(lesson.by_shard[shard])};
    });
    return lesson.vote;
  }

  Vote cast(const Vote& own, Step step) {
    std::array sums = {own.loss, static_cast<double>(own.count)};
    shop_.groups.job()
        .all_reduce({sums.data(), sums.size(), comm::DataType::float64}, comm::Reduction::sum)
        .wait();
    double squares = 0;
    for (const tables::SquaredNorm& part : client().ask_all(tables::Measure{step}))
      squares += part.value;
    return with_norm({sums[0], static_cast<std::int64_t>(sums[1])}, std::sqrt(squares));
  }

  const Workshop& shop_;
  Learner learner_;
};

}  // namespace

std::unique_ptr<Routine> make_lockstep(const Workshop& shop) {
  return std::make_unique<Lockstep>(shop);
}

}  // namespace troupe::trainers

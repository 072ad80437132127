// The mode `sync`. Every worker stages its part of a step on the servers, and only after a vote,
// which shows that all have, does any commit it. So whoever is lost, and whenever, each shard has
// either applied the whole step or can still do so.

#include <cmath>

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
      const Vote vote = cast(stage_share(step), step);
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

  /// Gives the loss and the count of each of the step's micro-batches: zeros for other workers'.
  std::vector<double> stage_share(Step step) {
    const plan::Deal deal = shop_.deal();
    const Cursor cursor = shop_.timeline.cursor_of(step);
    std::vector<double> tallies(2 * plan::divide_up(deal.batch_at(cursor), deal.micro_batch));
    const plan::Span share = deal.share_at(cursor);
    for (std::int64_t number = share.begin; number < share.end; ++number) {
      const Batch batch =
          learner_.request(shop_.read(engine::DataSet::train, deal.slice_of(cursor, number)));
      Lesson lesson = learner_.learn(batch, learner_.receive(), pass_of(shop_, step, number));
      tallies[2 * number] = lesson.vote.loss;
      tallies[2 * number + 1] = static_cast<double>(lesson.vote.count);
      if (shop_.job.train.infer) continue;
      client().ask_each([&](std::size_t shard) {
        return tables::Stage{step, number, std::move(lesson.by_shard[shard])};
      });
    }
    return tallies;
  }

  Vote cast(std::vector<double> tallies, Step step) {
    shop_.groups.job()
        .all_reduce({tallies.data(), tallies.size(), comm::DataType::float64}, comm::Reduction::sum)
        .wait();
    Vote vote;
    for (std::size_t at = 0; at < tallies.size(); at += 2) {
      vote.loss += tallies[at];
      vote.count += static_cast<std::int64_t>(tallies[at + 1]);
    }
    double squares = 0;
    for (const tables::SquaredNorm& part : client().ask_all(tables::Measure{step}))
      squares += part.value;
    return with_norm(vote, std::sqrt(squares));
  }

  const Workshop& shop_;
  Learner learner_;
};

}  // namespace

std::unique_ptr<Routine> make_lockstep(const Workshop& shop) {
  return std::make_unique<Lockstep>(shop);
}

}  // namespace troupe::trainers

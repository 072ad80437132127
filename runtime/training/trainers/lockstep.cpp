// The mode `sync`. Every worker stages its part of a step on the servers, and only after a vote,
// which shows that all have, does any commit it. So whoever is lost, and whenever, each server has
// either applied the whole step or can still do so.

#include <cmath>
#include <numeric>

#include "runtime/models/user_error.hpp"
#include "runtime/training/sync/vote.hpp"
#include "runtime/training/thread_count.hpp"
#include "runtime/training/trainers/learner.hpp"
#include "runtime/training/trainers/table_context.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {
namespace {

using watch::Work;

class Lockstep : public Routine {
 public:
  explicit Lockstep(const TableContext& context)
      : context_(context),
        learner_(context, context.open_tables()),
        voter_(context.groups.device(),
               {.further = std::ssize(no_losses(context.job)) + micro_batches_}) {}

  void run(Step first, Step last) override {
    for (Step step = first; step <= last && !context_.stop.stop_requested(); ++step) {
      threads_.adjust();
      ModelCopy& copy = learner_.copy();
      copy.probe().begin_step(step);
      Share share = models::in_step(step, [&] { return stage_share(step); });
      const Vote vote = cast(share, step);
      if (share.last_count)
        copy.probe().see_result(vote.loss / static_cast<double>(vote.count), *share.last_count);
      const StepOutcome outcome = worker::judge(context_.job.train, vote, step);
      const tables::Commit commit{step, update_for(context_, vote, step)};
      copy.on_peers(Work::communication, [&] {
        client().ask_all(commit);
        if (const auto maintenance = maintenance_after(context_, step))
          client().ask_all(*maintenance);
      });
      copy.probe().end_step();
      context_.reports.add(copy.report(vote, share.losses, step, outcome));
    }
  }

  void write_back(tables::Client& client) override {
    if (context_.plan.rank == 0) learner_.copy().store_buffers(client);
  }

 private:
  /// This worker's part of a step.
  struct Share {
    /// The named losses, and then each micro-batch's loss: zeros for other workers'. Summing those
    /// in their own order gives one loss on any number of workers.
    std::vector<double> losses;
    std::optional<std::int64_t> last_count;  ///< of the micro-batch whose gradients the copy has
  };

  tables::Client& client() { return learner_.client(); }

  Share stage_share(Step step) {
    const plan::Deal deal = context_.deal();
    const Cursor cursor = context_.timeline.cursor_of(step);
    Share own{no_losses(context_.job)};
    own.losses.resize(own.losses.size() + micro_batches_);
    voter_.begin_step();
    const plan::Span share = deal.share_at(cursor);
    for (std::int64_t number = share.begin; number < share.end; ++number) {
      const Batch batch = learner_.request(deal.slice_of(cursor, number));
      BatchGradients gradients =
          learner_.learn(batch, learner_.receive(), pass_of(context_, step, number));
      own.losses.end()[number - micro_batches_] = gradients.vote.loss;
      voter_.add(0, gradients.vote.count);
      for (std::size_t at = 0; at < gradients.losses.size(); ++at)
        own.losses[at] += gradients.losses[at];
      own.last_count = gradients.vote.count;
      if (context_.job.train.infer) continue;
      const auto part_for = [&](std::size_t server) {
        return tables::Stage{step, number, std::move(gradients.by_server[server])};
      };
      learner_.copy().on_peers(Work::communication, [&] { client().ask_each(part_for); });
    }
    return own;
  }

  /// Leaves the named losses of all workers in the share.
  Vote cast(Share& share, Step step) {
    const auto lap = learner_.copy().probe().time(Work::waiting);
    Vote vote = voter_.cast(context_.groups, learner_.copy().idle(), share.losses);
    vote.loss = std::accumulate(share.losses.end() - micro_batches_, share.losses.end(), 0.0);
    share.losses.resize(share.losses.size() - micro_batches_);
    double squares = 0;
    learner_.copy().on_peers(Work::communication, [&] {
      for (const tables::SquaredNorm& part : client().ask_all(tables::Measure{step}))
        squares += part.value;
    });
    return with_norm(vote, std::sqrt(squares));
  }

  const TableContext& context_;
  ThreadCount threads_{context_.job, context_.plan};
  Learner learner_;
  const std::int64_t micro_batches_ =
      plan::divide_up(context_.timeline.samples_of(1), context_.plan.micro_batch);  ///< at most
  Voter voter_;
};

}  // namespace

std::unique_ptr<Routine> make_lockstep(const TableContext& context) {
  return std::make_unique<Lockstep>(context);
}

}  // namespace troupe::training

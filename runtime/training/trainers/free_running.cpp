#include <thread>

#include "runtime/models/user_error.hpp"
#include "runtime/tables/geo_cache.hpp"
#include "runtime/tables/push_combiner.hpp"
#include "runtime/training/device_setup.hpp"
#include "runtime/training/trainers/learner.hpp"
#include "runtime/training/trainers/step_queue.hpp"
#include "runtime/training/trainers/table_context.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {
namespace {

using watch::Work;

class FreeRunning : public Routine {
 public:
  FreeRunning(const TableContext& context, net::Gateway& gateway)
      : context_(context), queue_(context.stop) {
    const job::Train& train = context.job.train;
    if (train.is_in(job::Mode::half_async)) combiner_.emplace(context.stop);
    if (train.is_in(job::Mode::geo)) {
      cache_.emplace(context.inventory, context.open_tables(),
                     tables::GeoOptions{context.plan.readers(), train.geo_steps, train.geo_rows,
                                        context.inventory.followed});
    }
    const auto ask_cache = [this](const tables::Request& request) {
      return cache_->handle(request);
    };
    for (int thread = 0; thread < context.plan.threads; ++thread) {
      learners_.emplace_back(context, cache_ ? tables::Client(ask_cache) : context.open_tables(),
                             make_route(context, gateway));
    }
  }

  void run(Step first, Step last) override {
    std::vector<Step> own;
    for (Step step = first; step <= last; ++step) {
      if ((step - 1) % context_.plan.readers() == context_.plan.rank && !context_.is_done(step)) {
        own.push_back(step);
      }
    }
    queue_.add(own);
    while (threads_.size() < learners_.size()) {
      Learner& learner = learners_[threads_.size()];
      threads_.emplace_back([this, &learner] { context_.reports.guard([&] { work(learner); }); });
    }
  }

  void drain() override {
    queue_.wait_until_complete();
    context_.check_stop();
  }

  void write_back(tables::Client& client) override {
    if (cache_) cache_->exchange();
    if (context_.plan.rank != 0) return;
    const auto passes = [](const Learner& learner) { return learner.copy().passes(); };
    std::ranges::max_element(learners_, {}, passes)->copy().store_buffers(client);
  }

 private:
  /// A step that a thread has taken.
  struct Task {
    Step step;
    Batch batch;
    std::vector<tables::Pulled> answers;
  };

  void work(Learner& learner) {
    adopt_threads({.threads = 1});
    const auto await_step = [this] { return queue_.take(); };
    while (const std::optional<Step> step = learner.copy().on_peers(Work::waiting, await_step)) {
      if (combiner_) combiner_->join();
      work_from(learner, *step);
      if (combiner_) combiner_->leave();
    }
  }

  /// Until the queue is empty.
  void work_from(Learner& learner, Step first) {
    const auto request = [&](std::optional<Step> step) -> std::optional<Task> {
      if (!step) return std::nullopt;
      return Task{*step, models::in_step(
                             *step, [&] { return learner.request(context_.slice_of(*step, 0)); })};
    };
    const bool pulls_ahead = context_.job.train.is_in(job::Mode::async);
    watch::Probe& probe = learner.copy().probe();
    probe.begin_step(first);
    std::optional<Task> task = request(first);
    task->answers = learner.receive();
    while (task) {
      std::optional<Task> next = pulls_ahead ? request(queue_.try_take()) : std::nullopt;
      BatchGradients gradients = models::in_step(task->step, [&] {
        return learner.learn(task->batch, task->answers, pass_of(context_, task->step));
      });
      if (next) next->answers = learner.receive();
      const StepReport report = push(learner, std::move(gradients), task->step);
      if (!next) {
        // Either way it waits for the servers, so a job that pauses has no push on its way.
        next = request(queue_.try_take());
        if (next) next->answers = learner.receive();
        if (!next) learner.copy().on_peers(Work::communication, [&] { learner.client().flush(); });
      }
      probe.end_step();
      context_.reports.add(report);
      queue_.complete();
      task = std::move(next);
      if (task) probe.begin_step(task->step);
    }
  }

  StepReport push(Learner& learner, BatchGradients gradients, Step step) {
    ModelCopy& copy = learner.copy();
    copy.probe().see_result(gradients.vote.loss / static_cast<double>(gradients.vote.count),
                            gradients.vote.count);
    const StepOutcome outcome = worker::judge(context_.job.train, gradients.vote, step);
    std::vector<tables::Push> pushes;
    if (const auto update = update_for(context_, gradients.vote, step)) {
      for (tables::Gradients& part : gradients.by_server)
        pushes.push_back({std::move(part), *update});
    }
    if (context_.job.train.uses_servers() && !cache_) {
      copy.on_peers(Work::communication,
                    [&] { deliver(learner.client(), std::move(pushes), step); });
    } else {  // the tables are in this process, and this thread updates them
      const auto lap = copy.probe().time(Work::optimize);
      deliver(learner.client(), std::move(pushes), step);
    }
    return copy.report(gradients.vote, gradients.losses, step, outcome);
  }

  void deliver(tables::Client& client, std::vector<tables::Push> pushes, Step step) {
    if (combiner_) {
      combiner_->push(client, std::move(pushes));
    } else {
      for (std::size_t server = 0; server < pushes.size(); ++server)
        client.send(server, std::move(pushes[server]));
    }
    if (const auto maintenance = maintenance_after(context_, step)) client.ask_all(*maintenance);
  }

  const TableContext& context_;
  StepQueue queue_;
  std::optional<tables::PushCombiner> combiner_;
  std::optional<tables::GeoCache> cache_;
  std::deque<Learner> learners_;
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<Routine> make_free_running(const TableContext& context, net::Gateway& gateway) {
  return std::make_unique<FreeRunning>(context, gateway);
}

}  // namespace troupe::training

#include <thread>

#include "runtime/control/step_runner.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/tables/geo_cache.hpp"
#include "runtime/tables/meeting.hpp"
#include "runtime/trainers/learner.hpp"
#include "runtime/trainers/routes.hpp"
#include "runtime/trainers/routines.hpp"
#include "runtime/trainers/step_queue.hpp"
#include "runtime/trainers/updates.hpp"

namespace troupe::trainers {
namespace {

using watch::Work;

class FreeRunning : public Routine {
 public:
  FreeRunning(const Workshop& shop, net::Door& door) : shop_(shop), queue_(shop.stop) {
    const job::Train& train = shop.job.train;
    if (train.is_in(job::Mode::half_async)) meeting_.emplace(shop.stop);
    if (train.is_in(job::Mode::geo)) {
      cache_.emplace(shop.inventory, shop.open_tables(),
                     tables::GeoOptions{shop.plan.readers(), train.geo_steps, train.geo_rows,
                                        shop.inventory.followed});
    }
    const auto ask_cache = [this](const tables::Request& request) {
      return cache_->handle(request);
    };
    for (int thread = 0; thread < shop.plan.threads; ++thread) {
      learners_.emplace_back(shop, cache_ ? tables::Client(ask_cache) : shop.open_tables(),
                             make_route(shop, door));
    }
  }

  void run(Step first, Step last) override {
    std::vector<Step> own;
    for (Step step = first; step <= last; ++step) {
      if ((step - 1) % shop_.plan.readers() == shop_.plan.rank &&
          !std::ranges::binary_search(shop_.order.tables.done, step)) {
        own.push_back(step);
      }
    }
    queue_.add(own);
    while (threads_.size() < learners_.size()) {
      Learner& learner = learners_[threads_.size()];
      threads_.emplace_back([this, &learner] { shop_.reports.guard([&] { work(learner); }); });
    }
  }

  void drain() override {
    queue_.wait_until_complete();
    shop_.check_stop();
  }

  void write_back(tables::Client& client) override {
    if (cache_) cache_->exchange();
    if (shop_.plan.rank != 0) return;
    const auto passes = [](const Learner& learner) { return learner.lane().passes(); };
    std::ranges::max_element(learners_, {}, passes)->lane().store_buffers(client);
  }

 private:
  /// A step that a thread has taken.
  struct Task {
    Step step;
    Batch batch;
    std::vector<tables::Pulled> answers;
  };

  void work(Learner& learner) {
    engine::adopt_threads({.threads = 1});
    const auto await_step = [this] { return queue_.take(); };
    while (const std::optional<Step> step = learner.lane().on_peers(Work::waiting, await_step)) {
      if (meeting_) meeting_->join();
      work_from(learner, *step);
      if (meeting_) meeting_->leave();
    }
  }

  /// Until the queue is empty.
  void work_from(Learner& learner, Step first) {
    const auto request = [&](std::optional<Step> step) -> std::optional<Task> {
      if (!step) return std::nullopt;
      return Task{
          *step, models::in_step(*step, [&] { return learner.request(shop_.slice_of(*step, 0)); })};
    };
    const bool pulls_ahead = shop_.job.train.is_in(job::Mode::async);
    watch::Probe& probe = learner.lane().probe();
    probe.begin_step(first);
    std::optional<Task> task = request(first);
    task->answers = learner.receive();
    while (task) {
      std::optional<Task> next = pulls_ahead ? request(queue_.try_take()) : std::nullopt;
      Lesson lesson = models::in_step(task->step, [&] {
        return learner.learn(task->batch, task->answers, pass_of(shop_, task->step));
      });
      if (next) next->answers = learner.receive();
      const StepReport report = push(learner, std::move(lesson), task->step);
      if (!next) {
        // Either way it waits for the servers, so a job that pauses has no push on its way.
        next = request(queue_.try_take());
        if (next) next->answers = learner.receive();
        if (!next) learner.lane().on_peers(Work::communication, [&] { learner.client().flush(); });
      }
      probe.end_step();
      shop_.reports.add(report);
      queue_.complete();
      task = std::move(next);
      if (task) probe.begin_step(task->step);
    }
  }

  StepReport push(Learner& learner, Lesson lesson, Step step) {
    Lane& lane = learner.lane();
    lane.probe().see_result(lesson.vote.loss / static_cast<double>(lesson.vote.count),
                            lesson.vote.count);
    const StepOutcome outcome = control::judge(shop_.job.train, lesson.vote, step);
    std::vector<tables::Push> pushes;
    if (outcome == StepOutcome::applied && !shop_.job.train.infer) {
      const tables::Update update = update_for(shop_, lesson.vote, step);
      for (tables::Gradients& part : lesson.by_shard) pushes.push_back({std::move(part), update});
    }
    if (shop_.job.train.uses_servers() && !cache_) {
      lane.on_peers(Work::communication,
                    [&] { deliver(learner.client(), std::move(pushes), step); });
    } else {  // the tables are in this process, and this thread updates them
      const auto lap = lane.probe().time(Work::optimize);
      deliver(learner.client(), std::move(pushes), step);
    }
    return lane.report(lesson.vote, lesson.losses, step, outcome);
  }

  void deliver(tables::Client& client, std::vector<tables::Push> pushes, Step step) {
    if (meeting_) {
      meeting_->push(client, std::move(pushes));
    } else {
      for (std::size_t shard = 0; shard < pushes.size(); ++shard)
        client.send(shard, std::move(pushes[shard]));
    }
    if (const auto chores = chores_after(shop_, step)) client.ask_all(*chores);
  }

  const Workshop& shop_;
  StepQueue queue_;
  std::optional<tables::Meeting> meeting_;
  std::optional<tables::GeoCache> cache_;
  std::deque<Learner> learners_;
  std::vector<std::jthread> threads_;
};

}  // namespace

std::unique_ptr<Routine> make_free_running(const Workshop& shop, net::Door& door) {
  return std::make_unique<FreeRunning>(shop, door);
}

}  // namespace troupe::trainers

// A later stage of `offload` or `hetero_pipeline`. Its device's thread computes the steps that its
// stage actor has granted. Each caller has a thread here that only moves tensors, and queues its
// passes for that one. So the queue is as bounded as the callers are.

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include <c10/core/GradMode.h>

#include "runtime/models/user_error.hpp"
#include "runtime/training/trainers/learner.hpp"
#include "runtime/training/trainers/local_optimizer.hpp"
#include "runtime/training/trainers/relay.hpp"
#include "runtime/training/trainers/table_context.hpp"

namespace troupe::training {
namespace {

using watch::Work;

/// How many of its updates a service that is lost may take with it.
constexpr std::int64_t updates_between_stores = 100;

/// A caller that has gone is not this worker's failure: the job may simply be over.
struct CallerGone {};

/// Passes that other threads wait to have run.
class PassQueue {
 public:
  void run(std::function<void()> work) {
    std::packaged_task<void()> task(std::move(work));
    std::future<void> done = task.get_future();
    if (const std::scoped_lock lock(mutex_); !is_closed_) tasks_.push_back(std::move(task));
    task = {};
    arrived_.notify_one();
    try {
      done.get();
    } catch (const std::future_error&) {
      throw CallerGone();
    }
  }

  /// The next one, or on a stop none.
  std::packaged_task<void()> take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait(lock, stop, [this] { return !tasks_.empty(); })) return {};
    std::packaged_task<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    tasks_.clear();
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<std::packaged_task<void()>> tasks_;
  bool is_closed_ = false;
};

class StageServer : public Routine {
 public:
  StageServer(const TableContext& context, RelayListener& listener)
      : context_(context),
        listener_(listener),
        stage_(context.plan.split.stage_of(context.plan.rank)),
        client_(context.open_tables()),
        copy_(context, client_, stage_) {
    if (context.job.train.trainer == job::Trainer::offload)
      optimizer_.emplace(context, copy_, client_);
    listener.open(context, [this](net::Link link) {
      callers_.emplace_back([this, link = std::move(link)]() mutable { serve(std::move(link)); });
    });
  }
  StageServer(const StageServer&) = delete;
  StageServer& operator=(const StageServer&) = delete;
  ~StageServer() override {
    listener_.close();
    passes_.close();
  }

  void run(Step first, Step last) override {
    const WorkerPlan& plan = context_.plan;
    for (Step step = first; step <= last; ++step) {
      if (rank_for(plan.split, stage_, step) == plan.rank && !context_.is_done(step)) ++steps_owed_;
    }
    while (steps_owed_ > 0) {
      auto pass = copy_.on_peers(Work::waiting, [this] { return passes_.take(context_.stop); });
      if (!pass.valid()) return;
      pass();
    }
  }

  void drain() override { context_.check_stop(); }

  void write_back(tables::Client& /*client*/) override {
    if (optimizer_) return optimizer_->store(client_);
    client_.flush();
    if (context_.plan.place_of(context_.plan.rank).replica == 0) copy_.store_buffers(client_);
  }

 private:
  template <class Use>
  static auto with_caller(Use use) {
    try {
      return use();
    } catch (const PeerError&) {
      throw CallerGone();
    }
  }

  void serve(net::Link link) {
    std::optional<Relay> caller;  // open until the failure is told, so that it comes first
    context_.reports.guard([&] {
      try {
        caller.emplace(with_caller([&] { return Relay::accept(context_, std::move(link)); }));
        NextStage next_stage(context_, listener_.gateway());
        for (;;) serve_batch(*caller, next_stage);
      } catch (const CallerGone&) {
      }
    });
  }

  void serve_batch(Relay& caller, NextStage& next_stage) {
    const auto listen = [&] { return with_caller([&] { return caller.receive(); }); };
    const auto answer = [&](const Call& call) { with_caller([&] { caller.send(call); }); };
    const Call order = listen();
    ChunkPass chunk{pass_of(context_, order.step)};
    chunk.pass.chunk = stage_;
    const bool is_last = stage_ + 1 == std::ssize(context_.plan.split.layers);

    const auto compute = [&](const std::function<void()>& work) {
      models::in_step(order.step, [&] { passes_.run(work); });
    };
    RoundTrip trip;
    compute([&] {
      const c10::AutoGradMode grad_mode(chunk.pass.training);
      watch::Probe& probe = copy_.probe();
      probe.begin_step(order.step);
      if (!optimizer_)
        copy_.on_peers(Work::communication, [&] { copy_.pull(client_, copy_.followed()); });
      copy_.begin_pass(chunk.pass, nullptr);
      copy_.forward(chunk, order.feed.inputs);
      if (is_last) trip = copy_.score(chunk, order.feed.targets);
      probe.end_pass();
      if (!is_last) return probe.pause_step();
      trip.vote = learn(chunk, trip.vote, std::nullopt);
      probe.end_step();
    });
    if (!is_last) {
      Call back;
      if (optimizer_) {
        const job::Job& job = context_.job;
        answer({order.step,
                {},
                {{named_by(job, "offload.receive", job.offload.receive, chunk.outputs)}}});
        back = listen();
      } else {
        back = next_stage.call({order.step, {}, {{chunk.outputs}, order.feed.targets}});
      }
      compute([&] {
        copy_.probe().begin_step(order.step);
        trip.vote = learn(chunk, back.vote, back.feed.inputs.tensors);
        copy_.probe().end_step();
      });
      trip.losses = std::move(back.losses);
    }
    answer({order.step, trip.vote, {{chunk.input_gradients}}, trip.losses});
  }

  /// The backward pass and the update. Gives the vote with this stage's part of the norm. If that
  /// is not finite, it is for the step's own worker to say what follows.
  Vote learn(ChunkPass& chunk, const Vote& later, const std::optional<NamedTensors>& gradients) {
    const Step step = chunk.pass.step;
    copy_.backward(chunk, gradients);
    copy_.finish();
    copy_.probe().check_variables();
    copy_.probe().see_result(std::nullopt, later.count);
    const Vote vote = with_norm(later, std::hypot(later.gradient_norm, copy_.gradient_norm()));
    --steps_owed_;
    const std::optional<tables::Update> update = update_for(context_, vote, step);
    if (!update) return vote;
    const auto lap = copy_.probe().time(optimizer_ ? Work::optimize : Work::communication);
    if (optimizer_) {
      step_locally(vote, step);
    } else {
      std::vector<tables::Gradients> parts = copy_.gradients_by_server(client_.servers());
      for (std::size_t server = 0; server < parts.size(); ++server)
        client_.send(server, tables::Push{std::move(parts[server]), *update});
    }
    // The step's own worker will copy what the tables then have.
    if (maintenance_after(context_, step))
      optimizer_ ? optimizer_->store(client_) : client_.flush();
    return vote;
  }

  void step_locally(const Vote& vote, Step step) {
    std::vector<bool> used;
    std::vector<std::size_t> copies;
    for (const ModelCopy::Held& own : copy_.held()) {
      used.push_back(own.has_gradient);
      if (!own.gradient.defined() && std::ranges::count(copy_.followed(), own.table) > 0)
        copies.push_back(own.table);
    }
    optimizer_->step(vote, step, used);
    if (++updates_ % updates_between_stores == 0) optimizer_->store(client_);
    if (!copies.empty()) copy_.pull(client_, copies);
  }

  const TableContext& context_;
  RelayListener& listener_;
  const int stage_;
  tables::Client client_;
  ModelCopy copy_;
  std::optional<LocalOptimizer> optimizer_;
  std::int64_t updates_ = 0;
  Step steps_owed_ = 0;  ///< below 0 where calls have come ahead of their grant
  PassQueue passes_;
  std::vector<std::jthread> callers_;
};

}  // namespace

std::unique_ptr<Routine> make_stage_server(const TableContext& context, RelayListener& listener) {
  return std::make_unique<StageServer>(context, listener);
}

}  // namespace troupe::training

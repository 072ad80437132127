// A worker that runs layers for others. Each caller has a thread here that only waits, and queues
// its passes for the one thread that computes. So the queue is as bounded as the callers are.

#include <future>
#include <thread>

#include <c10/core/GradMode.h>

#include "runtime/models/user_error.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/training/trainers/local_optimizer.hpp"
#include "runtime/training/trainers/relay.hpp"
#include "runtime/training/trainers/routes.hpp"
#include "runtime/training/trainers/routines.hpp"
#include "runtime/training/trainers/updates.hpp"

namespace troupe::training {
namespace {

using watch::Work;

/// How many of its updates a service that is lost may take with it.
constexpr std::int64_t updates_between_stores = 100;

/// Runs what any thread gives it, in order.
class ComputeThread {
 public:
  ComputeThread(const WorkerPlan& plan, ModelCopy& copy)
      : thread_([this, &plan, &copy] { serve(plan, copy); }) {}
  ComputeThread(const ComputeThread&) = delete;
  ComputeThread& operator=(const ComputeThread&) = delete;
  ~ComputeThread() { tasks_.push({}); }

  void run(std::function<void()> work) {
    std::packaged_task<void()> task(std::move(work));
    std::future<void> done = task.get_future();
    tasks_.push(std::move(task));
    done.get();
  }

 private:
  void serve(const WorkerPlan& plan, ModelCopy& copy) {
    adopt_threads(plan);
    for (;;) {
      for (std::packaged_task<void()>& task :
           copy.on_peers(Work::waiting, [this] { return tasks_.take_all(); })) {
        if (!task.valid()) return;
        task();
      }
    }
  }

  os::Queue<std::packaged_task<void()>> tasks_;
  std::jthread thread_;
};

class StageServer : public Routine {
 public:
  StageServer(const TableContext& context, Switchboard& switchboard)
      : context_(context),
        switchboard_(switchboard),
        stage_(context.plan.split.stage_of(context.plan.rank)),
        client_(context.open_tables()),
        copy_(context, client_, stage_),
        compute_(context.plan, copy_) {
    if (context.job.train.trainer == job::Trainer::offload)
      optimizer_.emplace(context, copy_, client_);
    switchboard.open(context, [this](net::Link link) {
      callers_.emplace_back([this, link = std::move(link)]() mutable { serve(std::move(link)); });
    });
  }
  StageServer(const StageServer&) = delete;
  StageServer& operator=(const StageServer&) = delete;
  ~StageServer() override { switchboard_.close(); }

  void run(Step /*first*/, Step /*last*/) override {}

  void write_back(tables::Client& /*client*/) override {
    compute_.run([this] {
      if (optimizer_) return optimizer_->store(client_);
      client_.flush();
      if (context_.plan.place_of(context_.plan.rank).replica == 0) copy_.store_buffers(client_);
    });
  }

 private:
  /// A caller that has gone is not this worker's failure: the job may simply be over.
  struct CallerGone {};

  template <class Call>
  static auto with_caller(Call call) {
    try {
      return call();
    } catch (const PeerError&) {
      throw CallerGone();
    }
  }

  void serve(net::Link link) {
    std::optional<net::Channel> channel;  // open until the failure is told, so that it comes first
    context_.reports.guard([&] {
      try {
        channel = with_caller([&] { return accept(context_, std::move(link)); });
        Onward onward(context_, switchboard_.gateway());
        for (;;) serve_batch(*channel, onward);
      } catch (const CallerGone&) {
      }
    });
  }

  void serve_batch(net::Channel& channel, Onward& onward) {
    const auto listen = [&] {
      return with_caller([&] { return receive(channel, context_.device); });
    };
    const auto answer = [&](const Parcel& parcel) { with_caller([&] { send(channel, parcel); }); };
    const Parcel order = listen();
    Flight flight{pass_of(context_, order.step)};
    flight.pass.chunk = stage_;
    const bool is_last = stage_ + 1 == std::ssize(context_.plan.split.layers);

    const auto compute = [&](const std::function<void()>& work) {
      models::in_step(order.step, [&] { compute_.run(work); });
    };
    Vote vote;
    compute([&] {
      const c10::AutoGradMode grad_mode(flight.pass.training);
      watch::Probe& probe = copy_.probe();
      probe.begin_step(order.step);
      if (!optimizer_)
        copy_.on_peers(Work::communication, [&] { copy_.pull(client_, copy_.followed()); });
      copy_.begin_pass(flight.pass, nullptr);
      copy_.forward(flight, order.feed.inputs);
      if (is_last) vote = copy_.score(flight, order.feed.targets);
      probe.end_pass();
      if (!is_last) return probe.pause_step();
      vote = learn(flight, vote, std::nullopt);
      probe.end_step();
    });
    if (!is_last) {
      Parcel back;
      if (optimizer_) {
        const job::Job& job = context_.job;
        answer({order.step,
                {},
                {detached(named_by(job, "offload.receive", job.offload.receive, flight.outputs))}});
        back = listen();
      } else {
        back = onward.call({order.step, {}, {detached(flight.outputs), order.feed.targets}});
      }
      compute([&] {
        copy_.probe().begin_step(order.step);
        vote = learn(flight, back.vote, back.feed.inputs.tensors);
        copy_.probe().end_step();
      });
      flight.losses = std::move(back.losses);
    }
    answer({order.step, vote, {{flight.input_gradients}}, flight.losses});
  }

  /// The backward pass and the update. Gives the vote with this stage's part of the norm. If that
  /// is not finite, it is for the step's own worker to say what follows.
  Vote learn(Flight& flight, const Vote& later, const std::optional<NamedTensors>& gradients) {
    const Step step = flight.pass.step;
    copy_.backward(flight, gradients);
    copy_.finish();
    copy_.probe().check_variables();
    copy_.probe().see_result(std::nullopt, later.count);
    const Vote vote = with_norm(later, std::hypot(later.gradient_norm, copy_.gradient_norm()));
    if (!vote.finite || vote.count == 0 || !flight.pass.training) return vote;
    const auto lap = copy_.probe().time(optimizer_ ? Work::optimize : Work::communication);
    if (optimizer_) {
      step_locally(vote, step);
    } else {
      const tables::Update update = update_for(context_, vote, step);
      std::vector<tables::Gradients> parts = copy_.gradients_by_server(client_.servers());
      for (std::size_t server = 0; server < parts.size(); ++server)
        client_.send(server, tables::Push{std::move(parts[server]), update});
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
  Switchboard& switchboard_;
  const int stage_;
  tables::Client client_;
  ModelCopy copy_;
  std::optional<LocalOptimizer> optimizer_;
  std::int64_t updates_ = 0;
  ComputeThread compute_;
  std::vector<std::jthread> callers_;
};

}  // namespace

std::unique_ptr<Routine> make_stage_server(const TableContext& context, Switchboard& switchboard) {
  return std::make_unique<StageServer>(context, switchboard);
}

}  // namespace troupe::training

// A worker that runs layers for others. Each caller has a thread here that only waits, and queues
// its passes for the one thread that computes. So the queue is as bounded as the callers are.

#include <future>
#include <thread>

#include <c10/core/GradMode.h>

#include "runtime/models/user_error.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/trainers/relay.hpp"
#include "runtime/trainers/resident.hpp"
#include "runtime/trainers/routes.hpp"
#include "runtime/trainers/routines.hpp"
#include "runtime/trainers/updates.hpp"

namespace troupe::trainers {
namespace {

using watch::Work;

/// How many of its updates a service that is lost may take with it.
constexpr std::int64_t updates_between_stores = 100;

/// Runs what any thread gives it, in order.
class ComputeThread {
 public:
  ComputeThread(const WorkerPlan& plan, Lane& lane)
      : thread_([this, &plan, &lane] { serve(plan, lane); }) {}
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
  void serve(const WorkerPlan& plan, Lane& lane) {
    engine::adopt_threads(plan);
    for (;;) {
      for (std::packaged_task<void()>& task :
           lane.on_peers(Work::waiting, [this] { return tasks_.take_all(); })) {
        if (!task.valid()) return;
        task();
      }
    }
  }

  os::Queue<std::packaged_task<void()>> tasks_;
  std::jthread thread_;
};

class Station : public Routine {
 public:
  Station(const Workshop& shop, Switchboard& switchboard)
      : shop_(shop),
        switchboard_(switchboard),
        stage_(shop.plan.split.stage_of(shop.plan.rank)),
        client_(shop.open_tables()),
        lane_(shop, client_, stage_),
        compute_(shop.plan, lane_) {
    if (shop.job.train.trainer == job::Trainer::offload) resident_.emplace(shop, lane_, client_);
    switchboard.open(shop, [this](net::Link link) {
      callers_.emplace_back([this, link = std::move(link)]() mutable { serve(std::move(link)); });
    });
  }
  Station(const Station&) = delete;
  Station& operator=(const Station&) = delete;
  ~Station() override { switchboard_.close(); }

  void run(Step /*first*/, Step /*last*/) override {}

  void write_back(tables::Client& /*client*/) override {
    compute_.run([this] {
      if (resident_) return resident_->store(client_);
      client_.flush();
      if (shop_.plan.place_of(shop_.plan.rank).replica == 0) lane_.store_buffers(client_);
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
    shop_.reports.guard([&] {
      try {
        channel = with_caller([&] { return accept(shop_, std::move(link)); });
        Onward onward(shop_, switchboard_.door());
        for (;;) serve_batch(*channel, onward);
      } catch (const CallerGone&) {
      }
    });
  }

  void serve_batch(net::Channel& channel, Onward& onward) {
    const auto listen = [&] { return with_caller([&] { return receive(channel, shop_.device); }); };
    const auto answer = [&](const Parcel& parcel) { with_caller([&] { send(channel, parcel); }); };
    const Parcel order = listen();
    Flight flight{pass_of(shop_, order.step)};
    flight.pass.chunk = stage_;
    const bool is_last = stage_ + 1 == std::ssize(shop_.plan.split.layers);

    const auto compute = [&](const std::function<void()>& work) {
      models::in_step(order.step, [&] { compute_.run(work); });
    };
    Vote vote;
    compute([&] {
      const c10::AutoGradMode gradients(flight.pass.training);
      watch::Probe& probe = lane_.probe();
      probe.begin_step(order.step);
      if (!resident_)
        lane_.on_peers(Work::communication, [&] { lane_.pull(client_, lane_.followed()); });
      lane_.begin_pass(flight.pass, nullptr);
      lane_.forward(flight, order.feed.inputs);
      if (is_last) vote = lane_.score(flight, order.feed.targets);
      probe.end_pass();
      if (!is_last) return probe.pause_step();
      vote = learn(flight, vote, std::nullopt);
      probe.end_step();
    });
    if (!is_last) {
      Parcel back;
      if (resident_) {
        const job::Job& job = shop_.job;
        answer({order.step,
                {},
                {detached(named_by(job, "offload.receive", job.offload.receive, flight.outputs))}});
        back = listen();
      } else {
        back = onward.call({order.step, {}, {detached(flight.outputs), order.feed.targets}});
      }
      compute([&] {
        lane_.probe().begin_step(order.step);
        vote = learn(flight, back.vote, back.feed.inputs.tensors);
        lane_.probe().end_step();
      });
      flight.losses = std::move(back.losses);
    }
    answer({order.step, vote, {{flight.input_gradients}}, flight.losses});
  }

  /// The backward pass and the update. Gives the vote with this stage's part of the norm. If that
  /// is not finite, it is for the step's own worker to say what follows.
  Vote learn(Flight& flight, const Vote& later, const std::optional<NamedTensors>& gradients) {
    const Step step = flight.pass.step;
    lane_.backward(flight, gradients);
    lane_.finish();
    lane_.probe().check_variables();
    lane_.probe().see_result(std::nullopt, later.count);
    const Vote vote = with_norm(later, std::hypot(later.gradient_norm, lane_.gradient_norm()));
    if (!vote.finite || vote.count == 0 || !flight.pass.training) return vote;
    const auto lap = lane_.probe().time(resident_ ? Work::optimize : Work::communication);
    if (resident_) {
      step_resident(vote, step);
    } else {
      const tables::Update update = update_for(shop_, vote, step);
      std::vector<tables::Gradients> parts = lane_.gradients_by_shard(client_.shards());
      for (std::size_t shard = 0; shard < parts.size(); ++shard)
        client_.send(shard, tables::Push{std::move(parts[shard]), update});
    }
    // The step's own worker will copy what the tables then have.
    if (chores_after(shop_, step)) resident_ ? resident_->store(client_) : client_.flush();
    return vote;
  }

  void step_resident(const Vote& vote, Step step) {
    std::vector<bool> used;
    std::vector<std::size_t> copies;
    for (const Lane::Held& own : lane_.held()) {
      used.push_back(own.has_gradient);
      if (!own.gradient.defined() && std::ranges::count(lane_.followed(), own.table) > 0)
        copies.push_back(own.table);
    }
    resident_->step(vote, step, used);
    if (++updates_ % updates_between_stores == 0) resident_->store(client_);
    if (!copies.empty()) lane_.pull(client_, copies);
  }

  const Workshop& shop_;
  Switchboard& switchboard_;
  const int stage_;
  tables::Client client_;
  Lane lane_;
  std::optional<Resident> resident_;
  std::int64_t updates_ = 0;
  ComputeThread compute_;
  std::vector<std::jthread> callers_;
};

}  // namespace

std::unique_ptr<Routine> make_station(const Workshop& shop, Switchboard& switchboard) {
  return std::make_unique<Station>(shop, switchboard);
}

}  // namespace troupe::trainers

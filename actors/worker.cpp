#include "actors/worker.hpp"

#include <algorithm>

#include "actors/shell.hpp"
#include "messages/text.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::actors {
namespace {

using Seconds = std::chrono::duration<double>;

/// A device that is deep in a computation is not waited for longer than this.
constexpr Seconds time_to_close{1};
/// A heartbeat also says what the device is doing, so they come oftener than a long lease needs.
constexpr Seconds longest_period{1};

class WorkerState {
 public:
  using Interface = worker_actor;

  WorkerState(Interface::pointer self, const scheduler_actor& scheduler, WorkerSetup setup)
      : self_(self),
        setup_(std::move(setup)),
        id_(setup_.registration.member.id),
        device_(spawn_device(self->system(), id_, setup_.device, activity_)) {
    self_->monitor(device_);
    self_->set_down_handler([this](caf::down_msg& down) { on_down(down); });
    adopt(scheduler);
    schedule_tick();
  }
  WorkerState(const WorkerState&) = delete;
  WorkerState& operator=(const WorkerState&) = delete;
  ~WorkerState() { caf::anon_send_exit(device_, caf::exit_reason::kill); }

  Interface::behavior_type behavior() {
    return {
        [this](const worker_admitted& answer) { on_admitted(answer); },
        [this](const worker_refused& answer) {
          leave(ExitStatus::bad_input, "the scheduler refused this worker: " + answer.reason);
        },
        [this](const worker_dropped& verdict) { on_dropped(verdict); },
        [this](const worker_accepted& answer) {
          tell(answer);
          if (std::exchange(joined_, answer.generation) == answer.generation) return;
          setup_.log(
              concat("joined generation ", answer.generation, " as ", plan::describe(answer.row)));
        },
        [this](const barrier_passed& answer) { tell(answer); },
        [this](const barrier_reached& arrival) {
          if (is_admitted_) self_->send(scheduler_, arrival);
        },
        [this](const heartbeat& /*echo*/) { silence_ = {}; },
        [this](const freeze& order) {
          open_generation(order.generation);
          tell(order);
          self_->send(device_, order);
        },
        [this](const init_train& order) { self_->send(device_, order); },
        [this](const stop_train& order) { leave(order.status, order.reason); },
        [this](caf::connect_atom, const caf::strong_actor_ptr& scheduler) {
          if (!scheduler_ && !closing_) adopt(caf::actor_cast<scheduler_actor>(scheduler));
        },
        [this](const stage_started& stage) { supervise(stage, self_->current_sender()); },
        [this](const stop_request& request) { on_stop_request(request); },
        [this](tick) { on_tick(); },
    };
  }

 private:
  void tell(const WorkerNews& news) const {
    if (setup_.tell) setup_.tell(news);
  }

  void adopt(const scheduler_actor& scheduler) {
    scheduler_ = scheduler;
    self_->monitor(scheduler_);
    register_with_scheduler();
  }

  void register_with_scheduler() {
    is_admitted_ = false;
    self_->send(scheduler_, setup_.registration, caf::actor_cast<worker_actor>(self_), device_);
  }

  void on_admitted(const worker_admitted& answer) {
    if (!scheduler_ || closing_) return;
    is_admitted_ = true;
    setup_.registration.job_digest = answer.job_digest;
    period_ = std::min(longest_period, Seconds(answer.lease_seconds / 4));
    timeout_ = Seconds(answer.timeout_seconds);
    grace_ = Seconds(answer.grace_seconds);
    silence_ = {};
    open_generation(0);
    tell(answer);
    self_->send(device_, answer, caf::actor_cast<caf::strong_actor_ptr>(scheduler_));
    schedule_tick();
  }

  void on_dropped(const worker_dropped& verdict) {
    // Until it is admitted again, this is only the answer to an earlier heartbeat.
    if (!is_admitted_ || closing_) return;
    if (wish_to_leave_) return leave(ExitStatus::stopped, *wish_to_leave_);
    setup_.log("dropped, as " + verdict.reason + "; registering again");
    register_with_scheduler();
  }

  void open_generation(Generation generation) {
    generation_ = generation;
    if (stage_) caf::anon_send_exit(std::exchange(stage_, {}), caf::exit_reason::user_shutdown);
  }

  void supervise(const stage_started& stage, const caf::strong_actor_ptr& handle) {
    if (stage.generation != generation_) {
      return caf::anon_send_exit(handle, caf::exit_reason::user_shutdown);
    }
    stage_ = handle;
    self_->monitor(stage_);
  }

  void on_stop_request(const stop_request& request) {
    if (wish_to_leave_) return;
    wish_to_leave_ = "it " + request.reason;
    if (!is_admitted_) return leave(ExitStatus::stopped, *wish_to_leave_);
    self_->send(scheduler_, worker_leaving{id_, *wish_to_leave_, request.leaves_vacancy});
  }

  // Time is counted in ticks, not read off the clock, so a pause of our own is not held against
  // the scheduler.
  void on_tick() {
    if (self_->clock().now() < next_tick_) return;  // from a timer that was replaced
    if (closing_) return finish();
    if (silence_ += period_; silence_ > timeout_) {
      return leave(ExitStatus::failed,
                   concat(scheduler_ ? "the scheduler was silent for "
                                     : "the scheduler is gone, and was not started again within ",
                          timeout_.count(), " s (cluster.timeout)"));
    }
    if (wish_to_leave_ && (grace_ -= period_) < -period_) {
      return leave(ExitStatus::stopped, *wish_to_leave_ + ", and checkpoint.grace has passed");
    }
    if (is_admitted_) self_->send(scheduler_, heartbeat{id_, activity_->read()});
    schedule_tick();
  }

  void schedule_tick() {
    next_tick_ = self_->clock().now() + as_timespan(period_);
    self_->delayed_send(self_, as_timespan(period_), tick::value);
  }

  void on_down(const caf::down_msg& down) {
    const auto report = [&](Fault fault, const std::string& part) {
      const std::string cause =
          concat("its ", part, " actor ended: ", self_->system().render(down.reason));
      if (is_admitted_) self_->send(scheduler_, member_failed{generation_, id_, fault, cause});
      if (fault == Fault::fatal) leave(ExitStatus::failed, cause);
    };
    if (closing_) {
      if (down.source == device_.address()) finish();
    } else if (down.source == scheduler_.address()) {
      on_scheduler_lost();
    } else if (down.source == device_.address()) {
      report(Fault::fatal, "device");
    } else if (stage_ && down.source == stage_->address()) {
      report(Fault::own, "stage");
    }
  }

  void on_scheduler_lost() {
    scheduler_ = nullptr;
    is_admitted_ = false;
    if (wish_to_leave_) return leave(ExitStatus::stopped, *wish_to_leave_);
    setup_.log("the connection to the scheduler closed; keeping the state, and waiting for it");
    setup_.find_scheduler();
  }

  void leave(ExitStatus status, const std::string& reason) {
    if (closing_) return;
    closing_ = stop_train{generation_, status, reason};
    self_->send(device_, *closing_);
    period_ = time_to_close;
    schedule_tick();
  }

  void finish() {
    setup_.finish(closing_->status, closing_->reason);
    self_->quit();
  }

  Interface::pointer self_;
  WorkerSetup setup_;
  MemberId id_;
  std::shared_ptr<worker::ActivityBoard> activity_ = std::make_shared<worker::ActivityBoard>();
  device_actor device_;
  scheduler_actor scheduler_;  ///< null while there is none
  bool is_admitted_ = false;
  Generation generation_ = 0;
  Generation joined_ = 0;
  caf::strong_actor_ptr stage_;
  std::optional<std::string> wish_to_leave_;
  std::optional<stop_train> closing_;

  Seconds period_ = longest_period;
  Seconds timeout_{job::Cluster{}.timeout};
  Seconds grace_{};
  Seconds silence_{};
  caf::actor_clock::time_point next_tick_;
};

}  // namespace

worker_actor spawn_worker(caf::actor_system& system, const scheduler_actor& scheduler,
                          const WorkerSetup& setup) {
  return spawn_actor<WorkerState>(system, scheduler, setup);
}

void offer_scheduler(const worker_actor& worker, const scheduler_actor& scheduler) {
  caf::anon_send(worker, caf::connect_atom::value,
                 caf::actor_cast<caf::strong_actor_ptr>(scheduler));
}

}  // namespace troupe::actors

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

class WorkerState {
 public:
  using Interface = worker_actor;

  WorkerState(Interface::pointer self, scheduler_actor scheduler, WorkerSetup setup)
      : self_(self),
        scheduler_(std::move(scheduler)),
        setup_(std::move(setup)),
        id_(setup_.registration.member.id),
        device_(spawn_device(self->system(), scheduler_, id_, setup_.device)) {
    self_->monitor(scheduler_);
    self_->monitor(device_);
    self_->set_down_handler([this](caf::down_msg& down) { on_down(down); });
    self_->send(scheduler_, setup_.registration, caf::actor_cast<worker_actor>(self_), device_);
    schedule_tick();
  }
  WorkerState(const WorkerState&) = delete;
  WorkerState& operator=(const WorkerState&) = delete;
  ~WorkerState() { caf::anon_send_exit(device_, caf::exit_reason::kill); }

  Interface::behavior_type behavior() {
    return {
        [this](const worker_accepted& answer) { on_accepted(answer); },
        [this](const worker_refused& answer) {
          leave(ExitStatus::bad_input, "the scheduler refused this worker: " + answer.reason);
        },
        [this](const heartbeat& /*echo*/) { silence_ = {}; },
        [this](const init_train& order) { self_->send(device_, order); },
        [this](const stop_train& order) { leave(order.status, order.reason); },
        [this](const stage_started& /*stage*/) { self_->monitor(self_->current_sender()); },
        [this](const stop_request& request) { on_stop_request(request); },
        [this](tick) { on_tick(); },
    };
  }

 private:
  void on_accepted(const worker_accepted& answer) {
    accepted_ = answer;
    period_ = std::min(period_, Seconds(answer.lease_seconds / 4));
    timeout_ = Seconds(answer.timeout_seconds);
    setup_.log(concat("joined generation ", answer.generation, " as ", plan::describe(answer.row)));
    self_->send(scheduler_, heartbeat{id_});
    schedule_tick();
  }

  void on_stop_request(const stop_request& request) {
    if (accepted_) {
      self_->send(scheduler_, stop_request{request.status,
                                           plan::describe(accepted_->row) + ' ' + request.reason});
    } else {
      leave(request.status, "this worker " + request.reason);
    }
  }

  // Silence is counted in ticks, not read off the clock, so a pause of our own is not held against
  // the scheduler.
  void on_tick() {
    if (self_->clock().now() < next_tick_) return;  // from a timer that was replaced
    if (leaving_) return finish();
    silence_ += period_;
    if (silence_ > timeout_) {
      return leave(ExitStatus::failed, concat("the scheduler was silent for ", timeout_.count(),
                                              " s (cluster.timeout)"));
    }
    self_->send(scheduler_, heartbeat{id_});
    schedule_tick();
  }

  void schedule_tick() {
    next_tick_ = self_->clock().now() + as_timespan(period_);
    self_->delayed_send(self_, as_timespan(period_), tick::value);
  }

  void on_down(const caf::down_msg& down) {
    if (down.source == scheduler_.address()) {
      leave(ExitStatus::failed, "the connection to the scheduler closed");
    } else if (!leaving_) {
      const std::string cause =
          concat("its ", down.source == device_.address() ? "device" : "stage",
                 " actor ended: ", self_->system().render(down.reason));
      if (!accepted_) return leave(ExitStatus::failed, cause);
      self_->send(scheduler_, member_failed{accepted_->generation, id_, Fault::own, cause});
    } else if (down.source == device_.address()) {
      finish();
    }
  }

  void leave(ExitStatus status, const std::string& reason) {
    if (leaving_) return;
    leaving_ = stop_train{accepted_ ? accepted_->generation : 0, status, reason};
    self_->send(device_, *leaving_);
    period_ = time_to_close;
    schedule_tick();
  }

  void finish() {
    setup_.finish(leaving_->status, leaving_->reason);
    self_->quit();
  }

  Interface::pointer self_;
  scheduler_actor scheduler_;
  WorkerSetup setup_;
  MemberId id_;
  device_actor device_;
  std::optional<worker_accepted> accepted_;
  std::optional<stop_train> leaving_;

  Seconds period_{2};
  Seconds timeout_{job::Cluster{}.timeout};
  Seconds silence_{};
  caf::actor_clock::time_point next_tick_;
};

}  // namespace

worker_actor spawn_worker(caf::actor_system& system, const scheduler_actor& scheduler,
                          const WorkerSetup& setup) {
  return spawn_actor<WorkerState>(system, scheduler, setup);
}

}  // namespace troupe::actors

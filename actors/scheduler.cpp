#include "actors/scheduler.hpp"

#include <map>
#include <unordered_map>

#include <caf/event_based_actor.hpp>
#include <caf/typed_response_promise.hpp>

#include "actors/config.hpp"
#include "actors/shell.hpp"
#include "runtime/scheduler/coordinator.hpp"

namespace troupe::actors {
namespace {

/// Passes what arrives to the coordinator, and carries out its answer.
class SchedulerState {
 public:
  using Interface = scheduler_actor;

  SchedulerState(Interface::pointer self, SchedulerSetup setup)
      : self_(self),
        publish_(std::move(setup.publish)),
        staff_(std::move(setup.staff)),
        timeout_(as_timespan(scheduler::Seconds(setup.job.cluster.timeout))),
        coordinator_(std::move(setup.job), std::move(setup.facts), setup.past, now(),
                     setup.identity) {
    self_->set_down_handler([this](caf::down_msg& down) {
      if (const auto watched = watched_.extract(down.source)) {
        decide(scheduler::MemberDown{watched.mapped()});
      }
    });
    self_->send(self_, tick::value);
  }

  Interface::behavior_type behavior() {
    return {
        [this](const worker_reg& request, const worker_actor& worker, const device_actor& device) {
          decide_for({worker, device}, request);
        },
        [this](const heartbeat& beat) {
          decide_for({caf::actor_cast<worker_actor>(self_->current_sender())}, beat);
        },
        decide_on<worker_leaving>(),
        decide_on<barrier_reached>(),
        decide_on<worker_ready>(),
        decide_on<state_report>(),
        decide_on<task_done>(),
        decide_on<comm_id_created>(),
        decide_on<store_set>(),
        decide_on<store_get>(),
        decide_on<one_step_done>(),
        decide_on<observed>(),
        decide_on<evaluation_done>(),
        decide_on<checkpoint_done>(),
        decide_on<checkpoint_found>(),
        decide_on<journal_synced>(),
        decide_on<history_written>(),
        decide_on<checkpoint_published>(),
        decide_on<notice>(),
        decide_on<member_failed>(),
        decide_on<stop_request>(),
        [this](const checkpoint_request& request) { return command(request); },
        [this](const scale_request& request) { return command(request); },
        [this](const status_get& /*request*/) { return coordinator_.status(now()); },
        [this](const ranks_get& /*request*/) { return coordinator_.rank_table(); },
        [this](tick) {
          self_->delayed_send(self_, as_timespan(coordinator_.tick_period()), tick::value);
          decide(scheduler::Tick{});
        },
    };
  }

 private:
  using Promise = caf::typed_response_promise<command_result>;

  struct Handles {
    worker_actor worker;
    device_actor device;
  };

  template <class Message>
  struct Decide {
    SchedulerState* state;
    void operator()(Message& message) const { state->decide(std::move(message)); }
  };

  template <class Message>
  Decide<Message> decide_on() {
    return {this};
  }

  scheduler::Instant now() const { return self_->clock().now(); }

  template <class Request>
  Promise command(const Request& request) {
    Promise promise = promises_[++last_request_] = self_->make_response_promise<Promise>();
    decide(scheduler::Command<Request>{last_request_, request});
    return promise;
  }

  void decide_for(const Handles& sender, const scheduler::Input& input) {
    sender_ = sender;
    decide(input);
    sender_ = {};
  }

  void decide(const scheduler::Input& input) {
    for (const scheduler::Action& action : answer_to(input)) {
      std::visit([this](const auto& one) { act(one); }, action);
    }
  }

  scheduler::Actions answer_to(const scheduler::Input& input) {
    try {
      return coordinator_.handle(input, now());
    } catch (const std::exception& error) {
      return coordinator_.handle(stop_request{ExitStatus::failed, error.what()}, now());
    }
  }

  template <class Handle, class Variant>
  void send(const Handle& receiver, const Variant& message) {
    std::visit([&](const auto& one) { self_->send(receiver, one); }, message);
  }

  void act(const scheduler::Admit& action) {
    members_[action.member] = sender_;
    watched_[sender_.worker.address()] = action.member;
    self_->monitor(sender_.worker);
  }

  void act(const scheduler::Forget& action) {
    const worker_actor worker = members_.extract(action.member).mapped().worker;
    watched_.erase(worker.address());
    self_->demonitor(worker.address());
  }

  void act(const scheduler::ToSender& action) { send(sender_.worker, action.message); }
  void act(const scheduler::ToWorker& action) {
    send(members_.at(action.member).worker, action.message);
  }
  void act(const scheduler::ToDevice& action) {
    send(members_.at(action.member).device, action.message);
  }

  void act(const scheduler::ToAllStages& action) {
    for (const auto& stage : stages_) send(stage.second, action.message);
  }

  void act(const scheduler::SpawnStage& action) {
    const scheduler::StageSpawned spawned{action.arguments.generation, action.arguments.plan.rank};
    if (std::exchange(stages_generation_, spawned.generation) != spawned.generation)
      stages_.clear();
    const auto succeed = [this, spawned, member = action.member](const stage_actor& stage) {
      if (spawned.generation != stages_generation_) return;
      stages_[member] = stage;
      decide(spawned);
    };
    const auto fail = [this, spawned, member = action.member](const caf::error& error) {
      decide(member_failed{spawned.generation, member, Fault::peer,
                           "its stage did not start: " + self_->system().render(error)});
    };

    const Handles& handles = members_.at(action.member);
    spawn_on<stage_actor>(self_, handles.worker.node(), stage_type_name,
                          caf::make_message(action.arguments, handles.worker, handles.device),
                          timeout_, succeed, fail);
  }

  void act(const scheduler::IntroduceStage& action) {
    self_->send(stages_.at(action.member), action.message, shape_listener(stages_.at(action.peer)));
  }

  void act(const scheduler::Answer& action) {
    promises_.extract(action.request).mapped().deliver(action.result);
  }

  void act(const scheduler::Publish& action) { publish_(action.event); }
  void act(const scheduler::Staff& action) {
    if (staff_) staff_(action.staffing);
  }
  void act(const scheduler::Quit& /*action*/) { self_->quit(); }

  Interface::pointer self_;
  std::function<void(events::Event)> publish_;
  std::function<void(const events::Staffing&)> staff_;
  caf::timespan timeout_;
  scheduler::Coordinator coordinator_;
  std::map<MemberId, Handles> members_;
  std::unordered_map<caf::actor_addr, MemberId> watched_;
  Handles sender_;  ///< of the message that is being answered
  Generation stages_generation_ = 0;
  std::map<MemberId, stage_actor> stages_;
  scheduler::RequestId last_request_ = 0;
  std::map<scheduler::RequestId, Promise> promises_;
};

}  // namespace

scheduler_actor spawn_scheduler(caf::actor_system& system, const SchedulerSetup& setup) {
  return spawn_actor<SchedulerState>(system, setup);
}

scheduler_actor spawn_finished_scheduler(caf::actor_system& system, const stop_train& verdict,
                                         std::function<void(MemberId)> on_gone) {
  return caf::actor_cast<scheduler_actor>(system.spawn([verdict, on_gone = std::move(on_gone)](
                                                           caf::event_based_actor* self) {
    self->set_default_handler(caf::drop);
    return caf::behavior([verdict, on_gone](const worker_reg& request, const worker_actor& worker,
                                            const device_actor& /*device*/) {
      worker->attach_functor([on_gone, member = request.member.id] { on_gone(member); });
      caf::anon_send(worker, verdict);
    });
  }));
}

void send_receipt(const scheduler_actor& scheduler, const events::Receipt& receipt) {
  std::visit([&](const auto& one) { caf::anon_send(scheduler, one); }, receipt);
}

}  // namespace troupe::actors

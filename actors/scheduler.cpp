#include "actors/scheduler.hpp"

#include <map>
#include <unordered_map>

#include <caf/io/middleman.hpp>

#include "actors/shell.hpp"
#include "actors/stage.hpp"
#include "runtime/control/coordinator.hpp"

namespace troupe::actors {
namespace {

/// Passes what arrives to the coordinator, and carries out its answer.
class SchedulerState {
 public:
  using Interface = scheduler_actor;

  SchedulerState(Interface::pointer self, SchedulerSetup setup)
      : self_(self),
        publish_(std::move(setup.publish)),
        timeout_(as_timespan(control::Seconds(setup.job.cluster.timeout))),
        coordinator_(std::move(setup.job), std::move(setup.facts), self->clock().now()) {
    self_->set_down_handler([this](caf::down_msg& down) {
      if (const auto watched = watched_.extract(down.source)) {
        decide(control::MemberDown{watched.mapped()});
      }
    });
    self_->send(self_, tick::value);
  }

  Interface::behavior_type behavior() {
    return {
        [this](const worker_reg& request, const worker_actor& worker, const device_actor& device) {
          on_registration(request, {worker, device});
        },
        decide_on<heartbeat>(),
        decide_on<task_done>(),
        decide_on<comm_id_created>(),
        decide_on<store_set>(),
        decide_on<store_get>(),
        decide_on<one_step_done>(),
        decide_on<evaluation_done>(),
        decide_on<notice>(),
        decide_on<member_failed>(),
        decide_on<stop_request>(),
        [this](const ranks_get& /*request*/) { return coordinator_.rank_table(); },
        [this](tick) {
          self_->delayed_send(self_, as_timespan(coordinator_.tick_period()), tick::value);
          decide(control::Tick{});
        },
    };
  }

 private:
  struct Handles {
    worker_actor worker;
    device_actor device;
    stage_actor stage;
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

  void on_registration(const worker_reg& request, const Handles& handles) {
    const MemberId id = request.member.id;
    const bool was_member = coordinator_.has_member(id);
    const control::Actions actions = answer_to(request);
    if (!was_member && coordinator_.has_member(id)) {
      members_[id] = handles;
      watched_[handles.worker.address()] = id;
      self_->monitor(handles.worker);
    }
    applicant_ = handles.worker;
    carry_out(actions);
    applicant_ = nullptr;
  }

  void decide(const control::Input& input) { carry_out(answer_to(input)); }

  control::Actions answer_to(const control::Input& input) {
    try {
      return coordinator_.handle(input, self_->clock().now());
    } catch (const std::exception& error) {
      return coordinator_.handle(stop_request{ExitStatus::failed, error.what()},
                                 self_->clock().now());
    }
  }

  void carry_out(const control::Actions& actions) {
    for (const control::Action& action : actions) {
      std::visit([this](const auto& one) { act(one); }, action);
    }
  }

  template <class Handle, class Variant>
  void send(const Handle& receiver, const Variant& message) {
    std::visit([&](const auto& one) { self_->send(receiver, one); }, message);
  }

  void act(const control::ToWorker& action) {
    if (std::holds_alternative<worker_refused>(action.message)) {
      send(applicant_, action.message);
    } else if (const auto member = members_.find(action.member); member != members_.end()) {
      send(member->second.worker, action.message);
    }
  }

  void act(const control::ToDevice& action) {
    send(members_.at(action.member).device, action.message);
  }

  void act(const control::ToAllStages& action) {
    for (const auto& member : members_) send(member.second.stage, action.message);
  }

  void act(const control::SpawnStage& action) {
    const Handles& handles = members_.at(action.member);
    const control::StageSpawned spawned{action.arguments.generation, action.member};
    const auto succeed = [this, spawned](const caf::strong_actor_ptr& stage) {
      members_.at(spawned.member).stage = caf::actor_cast<stage_actor>(stage);
      decide(spawned);
    };
    const auto fail = [this, spawned](const caf::error& error) {
      decide(member_failed{spawned.generation, spawned.member, Fault::peer,
                           "its stage did not start: " + self_->system().render(error)});
    };

    caf::actor_system& system = self_->system();
    auto arguments = caf::make_message(action.arguments, handles.worker, handles.device);
    if (handles.worker.node() != system.node()) {
      // `middleman::remote_spawn` makes this same request, but blocks for the answer.
      self_
          ->request(system.middleman().actor_handle(), timeout_, caf::spawn_atom::value,
                    handles.worker.node(), std::string(stage_type_name), std::move(arguments),
                    system.message_types<stage_actor>())
          .then(succeed, fail);
    } else if (const auto stage = system.spawn<stage_actor>(stage_type_name, arguments)) {
      succeed(caf::actor_cast<caf::strong_actor_ptr>(*stage));
    } else {
      fail(stage.error());
    }
  }

  void act(const control::IntroduceStage& action) {
    self_->send(members_.at(action.member).stage, action.message,
                shape_listener(members_.at(action.peer).stage));
  }

  void act(const control::Publish& action) { publish_(action.event); }
  void act(const control::Quit& /*action*/) { self_->quit(); }

  Interface::pointer self_;
  std::function<void(events::Event)> publish_;
  caf::timespan timeout_;
  control::Coordinator coordinator_;
  std::map<MemberId, Handles> members_;
  std::unordered_map<caf::actor_addr, MemberId> watched_;
  worker_actor applicant_;  ///< whose registration is being answered
};

}  // namespace

scheduler_actor spawn_scheduler(caf::actor_system& system, const SchedulerSetup& setup) {
  return spawn_actor<SchedulerState>(system, setup);
}

}  // namespace troupe::actors

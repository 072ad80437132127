#include <map>

#include <caf/actor_system_config.hpp>

#include "actors/config.hpp"
#include "actors/shell.hpp"
#include "runtime/worker/stage_planner.hpp"

namespace troupe::actors {
namespace {

class StageState {
 public:
  using Interface = stage_actor;

  StageState(Interface::pointer self, const init_stage& arguments, const worker_actor& worker,
             device_actor device)
      : self_(self), device_(std::move(device)), planner_(arguments) {
    self_->send(worker, stage_started{arguments.generation});
    self_->monitor(worker);
    self_->set_down_handler([this](caf::down_msg& /*down*/) { self_->quit(); });
  }

  Interface::behavior_type behavior() {
    return {
        [this](const outputs_shapes& shapes) { route(shapes); },
        [this](const target_shapes& shapes) { route(shapes); },
        [this](const grads_shapes& shapes) { route(shapes); },
        [this](const stage_peer& peer, const shape_listener& handle) {
          if (is_current(peer)) peers_[peer.rank] = handle;
        },
        [this](const sampler_sync& message) {
          if (is_current(message)) planner_.sync(message);
        },
        [this](const next_epoch_start& message) {
          if (is_current(message)) planner_.open(message);
        },
        [this](const one_step_start& grant) {
          if (!is_current(grant)) return;
          for (run_steps& run : planner_.plan(grant)) self_->send(device_, std::move(run));
        },
        [this](const next_epoch_end& message) {
          if (is_current(message)) planner_.close(message);
        },
        [this](const evaluation_start& message) {
          if (is_current(message)) self_->send(device_, planner_.plan(message));
        },
        [this](const checkpoint_start& message) {
          if (is_current(message)) self_->send(device_, message);
        },
    };
  }

 private:
  template <class Message>
  bool is_current(const Message& message) const {
    return message.generation == planner_.generation();
  }

  template <class Shapes>
  void route(const Shapes& shapes) {
    if (!is_current(shapes)) return;
    if (shapes.definition.to_rank == planner_.rank()) {
      self_->send(device_, shapes);
    } else {
      self_->send(peers_.at(shapes.definition.to_rank), shapes);
    }
  }

  Interface::pointer self_;
  device_actor device_;
  worker::StagePlanner planner_;
  std::map<int, shape_listener> peers_;
};

}  // namespace

void register_stage_type(caf::actor_system_config& config) {
  config.add_actor_factory(
      stage_type_name,
      caf::make_actor_factory(run_actor<StageState, init_stage, worker_actor, device_actor>));
}

}  // namespace troupe::actors

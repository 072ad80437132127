#include "actors/supervisor.hpp"

#include <caf/actor_system_config.hpp>

#include "actors/shell.hpp"

namespace troupe::actors {
namespace {

class SupervisorState {
 public:
  using Interface = supervisor_actor;

  SupervisorState(Interface::pointer self, const init_supervisor& arguments,
                  host_manager_actor host_manager, std::function<void(SupervisorRequest)> post)
      : self_(self), host_manager_(std::move(host_manager)), post_(std::move(post)) {
    self_->monitor(host_manager_);
    self_->set_down_handler([this](caf::down_msg& /*down*/) {
      ask(Orphaned{});
      self_->quit();
    });
    ask(arguments);
  }

  Interface::behavior_type behavior() {
    return {
        [this](const supervisor_staffing& order) { ask(order); },
        [this](const supervisor_end& order) { ask(order); },
        [this](const supervisor_report& report) { self_->send(host_manager_, report); },
    };
  }

 private:
  void ask(decltype(SupervisorRequest::what) what) {
    post_({caf::actor_cast<supervisor_actor>(self_), std::move(what)});
  }

  Interface::pointer self_;
  host_manager_actor host_manager_;
  std::function<void(SupervisorRequest)> post_;
};

}  // namespace

void register_supervisor_type(caf::actor_system_config& config,
                              std::function<void(SupervisorRequest)> post) {
  using Self = supervisor_actor::stateful_pointer<std::optional<SupervisorState>>;
  config.add_actor_factory(
      supervisor_type_name,
      caf::make_actor_factory([post = std::move(post)](Self self, init_supervisor arguments,
                                                       host_manager_actor host_manager) {
        return run_actor<SupervisorState>(self, std::move(arguments), std::move(host_manager),
                                          post);
      }));
}

}  // namespace troupe::actors

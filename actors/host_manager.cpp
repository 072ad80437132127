#include "actors/host_manager.hpp"

#include <algorithm>

#include "actors/shell.hpp"
#include "actors/supervisor.hpp"
#include "messages/text.hpp"
#include "runtime/scheduler/host_assignment.hpp"

namespace troupe::actors {
namespace {

using Seconds = std::chrono::duration<double>;
using Trouble = supervisor_report::Trouble;

constexpr Seconds period{0.5};
constexpr Seconds time_to_clean_up{4};
constexpr Seconds time_to_spawn{3};

class HostManagerState {
 public:
  using Interface = host_manager_actor;

  HostManagerState(Interface::pointer self, HostManagerSetup setup)
      : self_(self), setup_(std::move(setup)), hosts_(setup_.hosts.size()), assignment_(count()) {
    self_->set_down_handler([this](caf::down_msg& down) { on_down(down.source); });
    for (int host = 0; host < count(); ++host) setup_.find_agent(handle(), host);
    self_->delayed_send(self_, as_timespan(period), tick::value);
  }

  Interface::behavior_type behavior() {
    return {
        [this](const events::Staffing& staffing) {
          assignment_.on(staffing);
          send_staffing();
        },
        [this](const agent_found& found, const caf::strong_actor_ptr& agent) {
          on_found(found, agent);
        },
        [this](const supervisor_end& order) { end(order); },
        [this](tick) { on_tick(); },
        [this](const supervisor_report& report) { on_report(report); },
    };
  }

 private:
  struct Host {
    caf::strong_actor_ptr agent;
    std::string scheduler;
    supervisor_actor supervisor;
    bool is_spawning = false;
    std::string obstacle;  ///< why it last turned us away
    Seconds silence{};
  };

  int count() const { return static_cast<int>(hosts_.size()); }
  host_manager_actor handle() const { return caf::actor_cast<host_manager_actor>(self_); }
  std::string name_of(int host) const { return "the agent at " + printable(setup_.hosts[host]); }
  void say(std::string text) const { setup_.publish(events::Notice{std::move(text)}); }

  /// A job that has yet to begin needs all its hosts. Later it goes on without.
  void give_up_on(ExitStatus status, const std::string& cause) {
    if (assignment_.is_under_way()) return say(cause);
    self_->send(setup_.scheduler, stop_request{status, cause});
  }

  void on_found(const agent_found& found, const caf::strong_actor_ptr& agent) {
    if (!agent) return give_up_on(ExitStatus::bad_input, "the agent at " + found.refusal);
    for (int other = 0; other < count(); ++other) {
      if (other == found.host || hosts_[other].agent != agent) continue;
      return give_up_on(ExitStatus::bad_input,
                        concat("cluster.hosts: ", printable(setup_.hosts[other]), " and ",
                               printable(setup_.hosts[found.host]), " are one agent"));
    }
    hosts_[found.host].agent = agent;
    hosts_[found.host].scheduler = found.scheduler;
    assignment_.set_size(found.host, found.info.gpus);
    self_->monitor(agent);
    claim_hosts();
  }

  /// Jobs that wait for the same agents take them one at a time and in one order, or each might
  /// hold one that another needs.
  void claim_hosts() {
    if (assignment_.is_under_way()) {
      for (int index = 0; index < count(); ++index) spawn_supervisor(index);
      return;
    }
    std::optional<int> next;
    for (int index = 0; index < count(); ++index) {
      if (!hosts_[index].agent) return;
      if (assignment_.is_reachable(index)) continue;
      if (!next || hosts_[index].agent->node() < hosts_[*next].agent->node()) next = index;
    }
    if (next) spawn_supervisor(*next);
  }

  void spawn_supervisor(int index) {
    Host& host = hosts_[index];
    if (!host.agent || host.supervisor || host.is_spawning || ending_for_) return;
    host.is_spawning = true;
    init_supervisor arguments = setup_.job;
    arguments.host = index;
    arguments.scheduler = host.scheduler;
    spawn_on<supervisor_actor>(
        self_, host.agent->node(), supervisor_type_name, caf::make_message(arguments, handle()),
        as_timespan(time_to_spawn),
        [this, &host](const supervisor_actor& supervisor) {
          host.is_spawning = false;
          host.supervisor = supervisor;
          self_->monitor(supervisor);
          if (ending_for_) self_->send(host.supervisor, supervisor_end{});
          send_staffing();
        },
        [&host](const caf::error& /*error*/) { host.is_spawning = false; });
  }

  void on_report(const supervisor_report& report) {
    const int index = report.host;
    for (const LogText& log : report.logs) {
      setup_.publish(events::Logged{setup_.hosts.at(index), log.name, log.text});
    }
    Host& host = hosts_.at(index);
    if (report.trouble == Trouble::busy) {
      host.obstacle = report.cause;
      return say(concat("waiting for ", name_of(index), ": ", report.cause));
    }
    if (report.trouble == Trouble::failing && ending_for_ && setup_.on_late_failure)
      return setup_.on_late_failure(concat("on ", name_of(index), ", ", report.cause));
    if (report.trouble == Trouble::failing) {
      give_up_on(ExitStatus::failed, concat(name_of(index), " cannot do its part: ", report.cause));
    }
    host.silence = {};
    const bool was_reachable = assignment_.is_reachable(index);
    assignment_.set_reachable(index, report.trouble == Trouble::none);
    if (was_reachable == assignment_.is_reachable(index)) return;
    claim_hosts();
    send_staffing();
  }

  void on_down(const caf::actor_addr& source) {
    for (int index = 0; index < count(); ++index) {
      Host& host = hosts_[index];
      if (host.supervisor && source == host.supervisor.address()) {
        host.supervisor = nullptr;
        assignment_.set_reachable(index, false);
      } else if (host.agent && source == host.agent->address()) {
        host.agent = nullptr;
        if (ending_for_) continue;
        say(name_of(index) + " was lost; it is used again if it comes back");
        setup_.find_agent(handle(), index);
      }
    }
    quit_if_done();
  }

  // Time is counted in ticks, so a pause of our own is not held against the hosts.
  void on_tick() {
    self_->delayed_send(self_, as_timespan(period), tick::value);
    if (ending_for_) {
      *ending_for_ += period;
      return quit_if_done();
    }
    for (int index = 0; index < count(); ++index) {
      if ((hosts_[index].silence += period) > lease_of(setup_.job)) {
        assignment_.set_reachable(index, false);
      }
    }
    // Just ahead of the scheduler's own deadline, which could not name them.
    age_ += period;
    if (!assignment_.is_under_way() && age_ + 2 * period > Seconds(setup_.job.timeout_seconds)) {
      give_up_waiting();
    }
    claim_hosts();
    send_staffing();
  }

  void give_up_waiting() {
    std::vector<std::string> awaited;
    for (int index = 0; index < count(); ++index) {
      const Host& host = hosts_[index];
      if (assignment_.is_reachable(index) || (host.agent && host.obstacle.empty())) continue;
      awaited.push_back(printable(setup_.hosts[index]) +
                        (host.agent ? " (" + host.obstacle + ')' : ""));
    }
    if (awaited.empty()) return;
    give_up_on(ExitStatus::failed,
               concat("gave up after ", setup_.job.timeout_seconds,
                      " s (cluster.timeout) of waiting for an agent at ", join(awaited)));
  }

  void send_staffing() {
    std::vector<events::Staffing> by_host = assignment_.take();
    for (int index = 0; index < count(); ++index) {
      if (!hosts_[index].supervisor) continue;
      self_->send(hosts_[index].supervisor, supervisor_staffing{std::move(by_host[index])});
    }
  }

  void end(const supervisor_end& order) {
    ending_for_ = Seconds::zero();
    for (const Host& host : hosts_) {
      if (host.supervisor) self_->send(host.supervisor, order);
    }
    quit_if_done();
  }

  void quit_if_done() {
    const auto is_busy = [](const Host& host) { return host.supervisor || host.is_spawning; };
    // A script goes on after its loop.
    const Seconds time_for_scripts(setup_.job.script.words.empty() ? 0
                                                                   : setup_.job.timeout_seconds);
    if (ending_for_ > time_to_clean_up + time_for_scripts ||
        (ending_for_ && std::ranges::none_of(hosts_, is_busy))) {
      self_->quit();
    }
  }

  Interface::pointer self_;
  HostManagerSetup setup_;
  std::vector<Host> hosts_;
  scheduler::HostAssignment assignment_;
  Seconds age_{};
  std::optional<Seconds> ending_for_;
};

}  // namespace

host_manager_actor spawn_host_manager(caf::actor_system& system, const HostManagerSetup& setup) {
  return spawn_actor<HostManagerState>(system, setup);
}

}  // namespace troupe::actors

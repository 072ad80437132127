#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <caf/event_based_actor.hpp>

#include "actors/shell.hpp"
#include "actors/sim/stand_in_folder.hpp"

namespace troupe::sim {

/// A whole job on one thread, in virtual time: the production actors and control classes on CAF's
/// testing scheduler. The seed picks which actor or device runs next and how long each pass,
/// message and write takes, so it replays a run exactly. Workers, and other members, are numbered
/// as they are started.
class Simulation {
 public:
  using Seconds = std::chrono::duration<double>;

  struct Exit {
    ExitStatus status;
    std::string reason;
  };

  /// What the schedulers have cost.
  struct Load {
    std::int64_t messages = 0;  ///< between them and the workers
    Seconds real_time{};
  };

  /// Starts the scheduler.
  Simulation(const job::Job& job, const job::Facts& facts, std::uint64_t seed);
  ~Simulation();

  /// From now on, workers are started as the scheduler asks for them, as by a new local role. A job
  /// with `cluster.hosts` has its agents for that.
  void supervise();
  /// What the next worker would register with.
  worker_reg next_registration() const;
  /// Starts a worker by hand, and returns its number.
  int add_worker(const worker_reg& registration);
  void add_workers(int count);

  void kill_worker(int worker);
  /// As SIGTERM does.
  void ask_to_leave(int worker);
  void set_worker_frozen(int worker, bool frozen);
  void set_worker_cut_off(int worker, bool cut_off);
  void set_worker_delay(int worker, Seconds longest);
  /// From `before_step`: its device takes so much longer.
  void stall_worker(int worker, Seconds duration);
  /// Closes its connection to the scheduler, as a firewall might.
  void reset_connection(int worker);

  /// With its processes. It is started again after a while.
  void kill_agent(int host, Seconds down_for);

  void kill_scheduler();
  /// In place of one that was killed or has quit. The job may have another layout.
  void start_scheduler(const job::Job& job);
  void set_scheduler_frozen(bool frozen);
  bool has_scheduler() const;

  void send_to_scheduler(const auto& message) { caf::anon_send(scheduler(), message); }
  /// The answer, if there ever is one, is given to `take`.
  template <class Answer = command_result>
  void command(const auto& request,
               const std::type_identity_t<std::function<void(const Answer&)>>& take) {
    scheduler()->home_system().spawn([request, take,
                                      actor = scheduler()](caf::event_based_actor* self) {
      self->request(actor, caf::infinite, request)
          .then([take](const Answer& answer) { take(answer); }, [](const caf::error& /*error*/) {});
      self->monitor(actor);
      self->set_down_handler([self](caf::down_msg& /*down*/) { self->quit(); });
    });
  }

  void after(Seconds delay, std::function<void()> action);
  /// Tells whether `condition` came true within so much virtual time.
  bool run_until(const std::function<bool()>& condition, Seconds limit = std::chrono::hours(1));

  Seconds elapsed() const;
  Load load() const;
  Shared& shared();
  StandInFolder& folder();
  const std::vector<events::Event>& history() const;
  /// The numbers of those that have neither exited nor been killed.
  std::vector<int> live_workers() const;
  const std::optional<Exit>& exit_of(int worker) const;

 private:
  struct World;

  const actors::scheduler_actor& scheduler() const;

  std::unique_ptr<World> world_;
  bool is_ending_ = false;
};

}  // namespace troupe::sim

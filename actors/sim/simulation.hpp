#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "actors/sim/stand_in_engine.hpp"
#include "messages/events.hpp"

namespace troupe::sim {

/// A whole job on one thread, in virtual time: the production actors and control classes on CAF's
/// testing scheduler. The seed picks which actor or device runs next and how long each pass takes,
/// so it replays a run exactly.
class Simulation {
 public:
  using Seconds = std::chrono::duration<double>;

  struct Exit {
    ExitStatus status;
    std::string reason;
  };

  /// Starts the scheduler.
  Simulation(const job::Job& job, const engine::JobFacts& facts, std::uint64_t seed);
  ~Simulation();

  /// What the next worker would register with.
  worker_reg next_registration() const;
  /// Starts a worker, and returns its number. With the usual registration that is also its rank.
  int add_worker(const worker_reg& registration);
  void add_workers(int count);

  void kill_worker(int worker);
  void kill_scheduler();
  void set_worker_frozen(int worker, bool frozen);
  void set_scheduler_frozen(bool frozen);
  void send_to_scheduler(const stop_request& request);
  void send_to_scheduler(const one_step_done& report);
  ranks ask_for_ranks();

  /// Tells whether `condition` came true within so much virtual time.
  bool run_until(const std::function<bool()>& condition, Seconds limit = std::chrono::hours(1));
  void run_for(Seconds duration);
  /// Runs until the scheduler has quit, and returns its last event. Throws if it does not.
  events::Ended run_to_end();

  Seconds elapsed() const;
  Fabric& fabric();
  const std::vector<events::Event>& history() const;
  const std::optional<Exit>& exit_of(int worker) const;

 private:
  struct World;
  std::unique_ptr<World> world_;
};

}  // namespace troupe::sim

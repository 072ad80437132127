#pragma once

#include <chrono>
#include <set>
#include <vector>

#include <caf/actor_system.hpp>
#include <caf/scheduler/test_coordinator.hpp>

#include "actors/config.hpp"
#include "actors/sim/fibers.hpp"
#include "actors/supervisor.hpp"

namespace troupe::sim {

/// Runs actors and fibers on this thread, in an order that a seed picks, and keeps their one clock.
class EventLoop {
 public:
  /// `post` gets what supervisor actors ask of their agents.
  EventLoop(Random& random, std::function<void(actors::SupervisorRequest)> post);
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  caf::actor_system& system() { return system_; }
  FiberQueue& fibers() { return fibers_; }
  Instant now() const { return fibers_.now(); }

  /// Runs one actor or fiber, if any can run.
  bool run_one();
  /// Moves the clock to the next timer, or to `limit` if that comes first.
  void advance(Instant limit);
  /// Whether all that is left is the actors' own timers.
  bool is_at_rest() const;

  template <class Handle>
  void set_frozen(const Handle& actor, bool frozen) {
    if (actor) set_job_frozen(job_of(actor), frozen);
  }

  /// Has the real time that this actor takes added to `timed`.
  template <class Handle>
  void time(const Handle& actor) {
    timed_job_ = job_of(actor);
  }
  std::chrono::duration<double> timed() const { return timed_; }

 private:
  struct TestingConfig : actors::Config {
    explicit TestingConfig(std::function<void(actors::SupervisorRequest)> post) {
      set("scheduler.policy", caf::atom("testing"));
      actors::register_supervisor_type(*this, std::move(post));
    }
  };

  template <class Handle>
  static caf::resumable* job_of(const Handle& actor) {
    return dynamic_cast<caf::resumable*>(caf::actor_cast<caf::abstract_actor*>(actor));
  }

  void set_job_frozen(caf::resumable* job, bool frozen);

  Random& random_;
  FiberQueue fibers_;
  TestingConfig config_;
  caf::actor_system system_{config_};
  caf::scheduler::test_coordinator& coordinator_;
  std::set<caf::resumable*> frozen_;
  std::vector<caf::resumable*> held_;  ///< frozen actors that have mail
  caf::resumable* timed_job_ = nullptr;
  std::chrono::duration<double> timed_{};
};

}  // namespace troupe::sim

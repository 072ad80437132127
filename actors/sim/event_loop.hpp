#pragma once

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>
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
  EventLoop(Random& random, std::function<void(actors::SupervisorRequest)> post)
      : random_(random),
        config_(std::move(post)),
        coordinator_(dynamic_cast<caf::scheduler::test_coordinator&>(system_.scheduler())) {
    fibers_.advance_to(coordinator_.clock().now());
  }

  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop() { coordinator_.clock().cancel_all(); }

  caf::actor_system& system() { return system_; }
  FiberQueue& fibers() { return fibers_; }
  Instant now() const { return fibers_.now(); }

  /// Runs one actor or fiber, if any can run.
  bool run_one() {
    auto& jobs = coordinator_.jobs;
    const std::size_t choices = jobs.size() + fibers_.runnable();
    if (choices == 0) return false;
    const std::size_t choice = random_() % choices;
    if (choice >= jobs.size()) {
      fibers_.run(choice - jobs.size());
      return true;
    }
    std::swap(jobs.front(), jobs[choice]);
    if (frozen_.contains(jobs.front())) {
      held_.push_back(jobs.front());
      jobs.pop_front();
    } else if (jobs.front() == timed_job_) {
      const auto start = std::chrono::steady_clock::now();
      coordinator_.run_once();
      timed_ += std::chrono::steady_clock::now() - start;
    } else {
      coordinator_.run_once();
    }
    return true;
  }

  /// Moves the clock to the next timer, or to `limit` if that comes first.
  void advance(Instant limit) {
    Instant next = std::min(limit, fibers_.next_alarm().value_or(limit));
    if (const auto& timers = coordinator_.clock().schedule(); !timers.empty()) {
      next = std::min(next, timers.begin()->first);
    }
    coordinator_.advance_time(next - now());
    fibers_.advance_to(next);
  }

  /// Whether all that is left is the actors' own timers.
  bool is_at_rest() const {
    return coordinator_.jobs.empty() && fibers_.runnable() == 0 && !fibers_.next_alarm();
  }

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

  void set_job_frozen(caf::resumable* job, bool frozen) {
    if (frozen) {
      frozen_.insert(job);
    } else if (frozen_.erase(job) > 0) {
      for (caf::resumable* one : std::exchange(held_, {})) coordinator_.jobs.push_back(one);
    }
  }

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

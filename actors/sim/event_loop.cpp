#include "actors/sim/event_loop.hpp"

#include <algorithm>
#include <utility>

namespace troupe::sim {

EventLoop::EventLoop(Random& random, std::function<void(actors::SupervisorRequest)> post)
    : random_(random),
      config_(std::move(post)),
      coordinator_(dynamic_cast<caf::scheduler::test_coordinator&>(system_.scheduler())) {
  fibers_.advance_to(coordinator_.clock().now());
}

EventLoop::~EventLoop() { coordinator_.clock().cancel_all(); }

bool EventLoop::run_one() {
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

void EventLoop::advance(Instant limit) {
  Instant next = std::min(limit, fibers_.next_alarm().value_or(limit));
  if (const auto& timers = coordinator_.clock().schedule(); !timers.empty()) {
    next = std::min(next, timers.begin()->first);
  }
  coordinator_.advance_time(next - now());
  fibers_.advance_to(next);
}

bool EventLoop::is_at_rest() const {
  return coordinator_.jobs.empty() && fibers_.runnable() == 0 && !fibers_.next_alarm();
}

void EventLoop::set_job_frozen(caf::resumable* job, bool frozen) {
  if (frozen) {
    frozen_.insert(job);
  } else if (frozen_.erase(job) > 0) {
    for (caf::resumable* one : std::exchange(held_, {})) coordinator_.jobs.push_back(one);
  }
}

}  // namespace troupe::sim

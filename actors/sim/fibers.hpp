#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>

#include "runtime/worker/device_thread.hpp"

namespace troupe::sim {

using Instant = std::chrono::steady_clock::time_point;
using Random = std::mt19937_64;

/// From one microsecond up to `longest`.
inline std::chrono::microseconds up_to(std::chrono::microseconds longest, Random& random) {
  return std::chrono::microseconds(random() % longest.count() + 1);
}

class Fiber;

/// Which fibers can run, and what is to happen when.
class FiberQueue {
 public:
  std::size_t runnable() const { return runnable_.size(); }
  /// Runs one of the runnable fibers until it next waits.
  void run(std::size_t index);

  Instant now() const { return now_; }
  void after(Instant::duration delay, std::function<void()> action) {
    alarms_.emplace(now_ + delay, std::move(action));
  }
  std::optional<Instant> next_alarm() const {
    return alarms_.empty() ? std::nullopt : std::optional(alarms_.begin()->first);
  }

  void advance_to(Instant time) {
    now_ = time;
    while (!alarms_.empty() && alarms_.begin()->first <= now_) {
      alarms_.extract(alarms_.begin()).mapped()();
    }
  }

 private:
  friend class Fiber;

  std::vector<Fiber*> runnable_;
  std::multimap<Instant, std::function<void()>> alarms_;
  Instant now_;
};

/// A device's thread, on the simulator's one thread. So the production code that blocks on a peer
/// runs unchanged. It must be idle when it ends.
class Fiber : public worker::DeviceThread {
 public:
  explicit Fiber(FiberQueue& queue) : queue_(queue) {}

  void post(std::function<void()> task) override {
    tasks_.push_back(std::move(task));
    wake();
  }

  /// From inside a task: gives way until `wake`. That may come early, so check and wait again.
  void wait() { simulator_ = std::move(simulator_).resume(); }
  /// From inside a task: lets virtual time pass.
  void sleep(Instant::duration duration) {
    const Instant end = queue_.now() + duration;
    queue_.after(duration, [this] { wake(); });
    while (queue_.now() < end) wait();
  }

  void wake() {
    if (!std::exchange(queued_, true)) queue_.runnable_.push_back(this);
  }
  void set_frozen(bool frozen) {
    frozen_ = frozen;
    wake();
  }

 private:
  friend class FiberQueue;

  void resume() {
    if (!own_ && tasks_.empty()) return;
    if (!own_) {
      static boost::context::pooled_fixedsize_stack stacks(256 << 10);
      own_ = boost::context::fiber(std::allocator_arg, stacks,
                                   [this](boost::context::fiber&& simulator) {
                                     simulator_ = std::move(simulator);
                                     for (; !tasks_.empty(); tasks_.pop_front()) tasks_.front()();
                                     return std::move(simulator_);
                                   });
    }
    own_ = std::move(own_).resume();
  }

  FiberQueue& queue_;
  std::deque<std::function<void()>> tasks_;
  boost::context::fiber own_;
  boost::context::fiber simulator_;
  bool queued_ = false;
  bool frozen_ = false;
};

inline void FiberQueue::run(std::size_t index) {
  Fiber* fiber = std::exchange(runnable_[index], runnable_.back());
  runnable_.pop_back();
  fiber->queued_ = false;
  if (!fiber->frozen_) fiber->resume();
}

}  // namespace troupe::sim

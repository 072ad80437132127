#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include <boost/context/fiber.hpp>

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
  std::optional<Instant> next_alarm() const;
  void advance_to(Instant time);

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

  void post(std::function<void()> task) override;

  /// From inside a task: gives way until `wake`. That may come early, so check and wait again.
  void wait();
  /// From inside a task: lets virtual time pass.
  void sleep(Instant::duration duration);
  void wake();
  void set_frozen(bool frozen);

 private:
  friend class FiberQueue;

  void resume();

  FiberQueue& queue_;
  std::deque<std::function<void()>> tasks_;
  boost::context::fiber own_;
  boost::context::fiber simulator_;
  bool queued_ = false;
  bool frozen_ = false;
};

}  // namespace troupe::sim

#include "actors/sim/fibers.hpp"

#include <utility>

#include <boost/context/pooled_fixedsize_stack.hpp>

namespace troupe::sim {

void FiberQueue::run(std::size_t index) {
  Fiber* fiber = std::exchange(runnable_[index], runnable_.back());
  runnable_.pop_back();
  fiber->queued_ = false;
  if (!fiber->frozen_) fiber->resume();
}

std::optional<Instant> FiberQueue::next_alarm() const {
  return alarms_.empty() ? std::nullopt : std::optional(alarms_.begin()->first);
}

void FiberQueue::advance_to(Instant time) {
  now_ = time;
  while (!alarms_.empty() && alarms_.begin()->first <= now_) {
    alarms_.extract(alarms_.begin()).mapped()();
  }
}

void Fiber::post(std::function<void()> task) {
  tasks_.push_back(std::move(task));
  wake();
}

void Fiber::wait() { simulator_ = std::move(simulator_).resume(); }

void Fiber::sleep(Instant::duration duration) {
  const Instant end = queue_.now() + duration;
  queue_.after(duration, [this] { wake(); });
  while (queue_.now() < end) wait();
}

void Fiber::wake() {
  if (!std::exchange(queued_, true)) queue_.runnable_.push_back(this);
}

void Fiber::set_frozen(bool frozen) {
  frozen_ = frozen;
  wake();
}

void Fiber::resume() {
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

}  // namespace troupe::sim

#pragma once

#include <deque>
#include <mutex>

#include "runtime/worker/trainer.hpp"

namespace troupe::training {

/// What one generation's threads have to tell. Any thread may make any call.
class Reports {
 public:
  /// The history is known to have the steps up to `recorded`.
  void listen(const worker::StepListener& listener, Step recorded) {
    const std::scoped_lock lock(mutex_);
    // A later stage may be given work, and fail, before its own first grant has come.
    if (!listener_.on_failure && failure_) listener.on_failure(failure_);
    if (!listener_.on_failure) listener_ = listener;
    std::erase_if(unrecorded_, [&](const StepReport& one) { return one.step <= recorded; });
  }

  void add(const StepReport& report) {
    const std::scoped_lock lock(mutex_);
    listener_.on_step(unrecorded_.emplace_back(report));
  }

  /// Only the first is passed on.
  void fail(const std::exception_ptr& failure) {
    const std::scoped_lock lock(mutex_);
    if (failure_) return;
    failure_ = failure;
    if (listener_.on_failure) listener_.on_failure(failure);
  }

  /// Runs `work`, which is all that a thread does.
  template <class Work>
  void guard(Work work) {
    try {
      work();
    } catch (...) {
      fail(std::current_exception());
    }
  }

  std::vector<StepReport> unrecorded() {
    const std::scoped_lock lock(mutex_);
    return {unrecorded_.begin(), unrecorded_.end()};
  }

 private:
  std::mutex mutex_;
  worker::StepListener listener_;
  std::exception_ptr failure_;
  std::deque<StepReport> unrecorded_;
};

}  // namespace troupe::training

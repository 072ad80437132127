#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <stop_token>

#include "messages/ids.hpp"

namespace troupe::training {

/// The steps that a worker was dealt, for its threads to take. The scheduler's window bounds it.
/// Every wait ends on a stop.
class StepQueue {
 public:
  explicit StepQueue(std::stop_token stop) : stop_(std::move(stop)) {}

  void add(const std::vector<Step>& steps) {
    const std::scoped_lock lock(mutex_);
    waiting_.insert(waiting_.end(), steps.begin(), steps.end());
    open_ += steps.size();
    arrived_.notify_all();
  }

  std::optional<Step> take() {
    std::unique_lock lock(mutex_);
    arrived_.wait(lock, stop_, [&] { return !waiting_.empty(); });
    return pop();
  }

  std::optional<Step> try_take() {
    const std::scoped_lock lock(mutex_);
    return pop();
  }

  /// Of a step that was taken.
  void complete() {
    const std::scoped_lock lock(mutex_);
    if (--open_ == 0) drained_.notify_all();
  }

  void wait_until_complete() {
    std::unique_lock lock(mutex_);
    drained_.wait(lock, stop_, [&] { return open_ == 0; });
  }

 private:
  std::optional<Step> pop() {
    if (waiting_.empty() || stop_.stop_requested()) return std::nullopt;
    const Step step = waiting_.front();
    waiting_.pop_front();
    return step;
  }

  const std::stop_token stop_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::condition_variable_any drained_;
  std::deque<Step> waiting_;
  std::size_t open_ = 0;
};

}  // namespace troupe::training

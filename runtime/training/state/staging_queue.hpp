#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>
#include <utility>

#include <ATen/core/Tensor.h>

#include "messages/errors.hpp"

namespace troupe::training {

/// Copies of tensors on their way from the device's thread to the writer's, in bounded memory.
class StagingQueue {
 public:
  explicit StagingQueue(std::int64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  /// Waits until there is room for so many bytes, or nothing else is held. False once it is closed.
  bool wait_for_room(std::int64_t bytes, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const auto has_room = [&] {
      return is_closed_ || bytes_ == 0 || bytes_ + bytes <= limit_bytes_;
    };
    if (!changed_.wait(lock, stop, has_room)) throw PeerError("the generation has ended");
    return !is_closed_;
  }

  /// It takes `bytes` of the room. An undefined tensor is the last.
  void push(const at::Tensor& tensor, std::int64_t bytes) {
    const std::scoped_lock lock(mutex_);
    items_.emplace_back(tensor, bytes);
    bytes_ += bytes;
    changed_.notify_all();
  }

  /// Waits for the oldest. Throws if the queue was closed before that came.
  at::Tensor front() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closed_ || !items_.empty(); });
    if (items_.empty()) throw PeerError("the checkpoint was cut short");
    return items_.front().first;
  }

  void pop() {
    const std::scoped_lock lock(mutex_);
    bytes_ -= items_.front().second;
    items_.pop_front();
    changed_.notify_all();
  }

  /// For either thread, when it has done all that it will.
  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  const std::int64_t limit_bytes_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::pair<at::Tensor, std::int64_t>> items_;
  std::int64_t bytes_ = 0;
  bool is_closed_ = false;
};

}  // namespace troupe::training

#pragma once

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "runtime/tables/client.hpp"

namespace troupe::tables {

/// Where a worker's threads sum their gradients, for one of them to push. Only those that have
/// joined are waited for, so a thread that runs out of steps holds up nobody.
class PushCombiner {
 public:
  explicit PushCombiner(std::stop_token stop) : stop_(std::move(stop)) {}

  void join() {
    const std::scoped_lock lock(mutex_);
    ++joined_;
  }

  void leave() {
    const std::scoped_lock lock(mutex_);
    --joined_;
    changed_.notify_all();
  }

  /// Takes a push for each server, or none. Returns once the sum has been applied.
  void push(Client& client, std::vector<Push> pushes) {
    std::ranges::for_each(pushes, fold_scales);
    std::unique_lock lock(mutex_);
    if (sum_.empty()) {
      sum_ = std::move(pushes);
    } else {
      for (std::size_t server = 0; server < pushes.size(); ++server)
        merge(sum_[server].gradients, pushes[server].gradients);
    }
    ++arrived_;
    const std::int64_t round = round_;
    changed_.wait(lock, stop_, [&] { return round_ != round || arrived_ == joined_; });
    if (round_ != round) return;
    if (stop_.stop_requested()) throw PeerError("a later generation has begun");

    for (std::size_t server = 0; server < sum_.size(); ++server)
      client.send(server, std::move(sum_[server]));
    client.flush();
    sum_.clear();
    arrived_ = 0;
    ++round_;
    changed_.notify_all();
  }

 private:
  const std::stop_token stop_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::size_t joined_ = 0;
  std::size_t arrived_ = 0;
  std::int64_t round_ = 0;
  std::vector<Push> sum_;
};

}  // namespace troupe::tables

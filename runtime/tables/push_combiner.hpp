#pragma once

#include <condition_variable>
#include <mutex>

#include "runtime/tables/client.hpp"

namespace troupe::tables {

/// Where a worker's threads sum their gradients, for one of them to push. Only those that have
/// joined are waited for, so a thread that runs out of steps holds up nobody.
class PushCombiner {
 public:
  explicit PushCombiner(std::stop_token stop) : stop_(std::move(stop)) {}

  void join();
  void leave();
  /// Takes a push for each server, or none. Returns once the sum has been applied.
  void push(Client& client, std::vector<Push> pushes);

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

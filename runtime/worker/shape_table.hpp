#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "messages/protocol.hpp"
#include "runtime/comm/work.hpp"

namespace troupe::worker {

enum class ShapeUse { outputs, targets, gradients };

/// The shapes that other stages have defined. They arrive through the actors, while the transfers
/// that name them arrive peer to peer, so either may come first.
class ShapeTable {
 public:
  using Shapes = std::vector<TensorShape>;

  /// A sender forgets its ids whenever it has this many, and a receiver those that are so old.
  /// Memory so stays flat even if no two micro-batches are alike.
  static constexpr std::int64_t ids_remembered = 1024;

  void define(const ShapeDefinition& definition) {
    const std::scoped_lock lock(mutex_);
    shapes_[{definition.link, definition.id}] = definition.tensors;
    defined_.notify_all();
  }

  /// Empty if the id is still unknown at the deadline, or on a stop.
  std::optional<Shapes> await(std::int64_t link, std::int64_t id, comm::Clock::time_point deadline,
                              const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!defined_.wait_until(lock, stop, deadline, [&] { return shapes_.contains({link, id}); })) {
      return std::nullopt;
    }
    shapes_.erase(shapes_.lower_bound({link, -ids_remembered}),
                  shapes_.lower_bound({link, id - ids_remembered}));
    return shapes_.at({link, id});
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any defined_;
  std::map<std::pair<std::int64_t, std::int64_t>, Shapes> shapes_;
};

}  // namespace troupe::worker

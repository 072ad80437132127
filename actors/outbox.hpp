#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <variant>
#include <vector>

#include "messages/protocol.hpp"

namespace troupe::actors {

/// What a device's thread has for the scheduler and its stage, in order, until its actor sends it.
class Outbox {
 public:
  using Message = std::variant<worker_ready, state_report, task_done, comm_id_created, store_set,
                               store_get, one_step_done, observed, evaluation_done, checkpoint_done,
                               notice, member_failed, outputs_shapes, target_shapes, grads_shapes>;
  enum class When { now, soon };

  /// `wake` asks the actor to call `take`.
  explicit Outbox(std::function<void(When)> wake) : wake_(std::move(wake)) {}

  void send(Message message) {
    {
      const std::scoped_lock lock(mutex_);
      messages_.push_back(std::move(message));
    }
    flush();
  }

  /// A step's report waits a moment for those of the next steps. All but the first cost no wake-up.
  void send_soon(Generation generation, int rank, const StepReport& report) {
    const std::scoped_lock lock(mutex_);
    if (messages_.empty()) wake_(When::soon);
    if (messages_.empty() || !std::holds_alternative<one_step_done>(messages_.back())) {
      messages_.emplace_back(one_step_done{generation, rank});
    }
    std::get<one_step_done>(messages_.back()).steps.push_back(report);
  }

  void flush() { wake_(When::now); }

  std::vector<Message> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(messages_, {});
  }

 private:
  std::function<void(When)> wake_;
  std::mutex mutex_;
  std::vector<Message> messages_;
};

}  // namespace troupe::actors

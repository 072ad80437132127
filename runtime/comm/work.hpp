#pragma once

#include <chrono>
#include <memory>
#include <utility>

namespace troupe::comm {

using Clock = std::chrono::steady_clock;

/// A handle to an operation in flight. Its buffers must stay alive and untouched until it has
/// ended, well or badly. Every method throws `comm::Error` once the operation has failed.
class [[nodiscard]] Work {
 public:
  /// What a backend implements.
  class Operation {
   public:
    virtual ~Operation() = default;
    virtual bool poll() = 0;
    virtual void wait() = 0;
    virtual void order_before_compute() { wait(); }
  };

  /// An operation that has already ended well.
  Work() = default;
  Work(std::shared_ptr<Operation> operation, Clock::time_point deadline)
      : operation_(std::move(operation)), deadline_(deadline) {}

  /// Moves the operation on without blocking, and tells whether it is complete.
  bool poll() { return !operation_ || operation_->poll(); }

  /// Blocks until it is complete, has passed its deadline, or the group is aborted.
  void wait() {
    if (operation_) operation_->wait();
  }

  /// Makes whatever this device computes next see the result. A GPU orders its streams and the
  /// host goes on; on a CPU this is `wait`.
  void order_before_compute() {
    if (operation_) operation_->order_before_compute();
  }

  Clock::time_point deadline() const { return deadline_; }

 private:
  std::shared_ptr<Operation> operation_;
  Clock::time_point deadline_;
};

}  // namespace troupe::comm

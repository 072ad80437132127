#pragma once

#include <functional>
#include <memory>

namespace troupe::worker {

/// A function with a stack of its own, which takes turns with its caller on one thread. So it sees
/// that thread's GPU stream and LibTorch settings, and nothing that the two share needs a lock.
class Coroutine {
 public:
  explicit Coroutine(std::function<void()> body);
  /// Unwinds a body that has not ended, with an exception that it must let through.
  ~Coroutine();

  /// Runs the body until it yields or ends, and throws what it throws.
  void resume();
  /// For the body.
  void yield();
  bool has_ended() const;

 private:
  struct Stacks;
  std::unique_ptr<Stacks> stacks_;
};

}  // namespace troupe::worker

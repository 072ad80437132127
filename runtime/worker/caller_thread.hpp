#pragma once

#include <functional>
#include <utility>

#include "runtime/os/queue.hpp"
#include "runtime/worker/coroutine.hpp"
#include "runtime/worker/device_thread.hpp"

namespace troupe::worker {

/// Lends a device the caller's own thread. The device's tasks have a stack of their own, and the
/// caller keeps its, so code that cannot be unwound or moved, such as an interpreter, can take
/// steps.
class CallerThread : public DeviceThread {
 public:
  void post(std::function<void()> task) override { tasks_.push(std::move(task)); }

  /// For the caller: runs tasks, and waits for more, until one of them pauses.
  void serve() { coroutine_.resume(); }
  /// For a task: lets `serve` return, and goes on when that is called again.
  void pause() { coroutine_.yield(); }

 private:
  os::Queue<std::function<void()>> tasks_;
  Coroutine coroutine_{[this] {
    for (;;) {
      for (auto& task : tasks_.take_all()) std::exchange(task, nullptr)();
    }
  }};
};

}  // namespace troupe::worker

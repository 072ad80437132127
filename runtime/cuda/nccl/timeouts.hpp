#pragma once

#include <chrono>
#include <functional>

namespace troupe::comm::nccl {

/// Ends the process, with a message, and runs no destructor: those would wait for the GPU.
[[noreturn]] void exit_with_kernels_running();

/// How long the backend waits for things that no caller gives a deadline for.
struct Timeouts {
  /// For the other ranks to say how far they came, after a timeout or a lost connection.
  std::chrono::milliseconds diagnosis = std::chrono::seconds(1);
  /// For NCCL to free a closed group's communicators. After that it goes on in the background.
  std::chrono::milliseconds release = std::chrono::seconds(5);
  /// For aborted kernels to end. Until they have, no caller may have its buffers back.
  std::chrono::milliseconds abort = std::chrono::seconds(60);
  std::function<void()> last_resort = exit_with_kernels_running;
};

}  // namespace troupe::comm::nccl

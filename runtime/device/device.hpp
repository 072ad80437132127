#pragma once

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <stop_token>

#include "runtime/comm/backend.hpp"

namespace troupe::device {

enum class Kind { cpu, cuda };

inline constexpr std::size_t host_alignment_bytes = 64;

/// Whether to do things as suits a GPU. With `TROUPE_GPU_PATHS` set a CPU does so too, which is
/// slower, and lets a machine with no GPU test that code.
inline bool takes_gpu_paths(Kind kind) {
  static const bool is_forced = std::getenv("TROUPE_GPU_PATHS") != nullptr;
  return kind == Kind::cuda || is_forced;
}

/// Adds up stretches of the compute stream's time. Each begins and ends when the stream gets there.
class Timer {
 public:
  virtual ~Timer() = default;

  virtual void start() = 0;
  virtual void stop() noexcept = 0;
  /// The length of the stretches that have ended since the last call. Never waits.
  virtual std::chrono::duration<double> take() = 0;
};

/// A GPU or a CPU slot: its streams, its staging memory and the source of its communicators.
/// One thread opens it and makes every call; LibTorch work on that thread goes to its compute
/// stream. It outlives its groups and its host memory.
class Device {
 public:
  virtual ~Device() = default;

  virtual Kind kind() const = 0;
  /// The GPU's ordinal; 0 for a CPU.
  virtual int index() const = 0;

  /// Its groups start each operation after the compute that was queued before the call. On a GPU,
  /// they all fail when one does, and ranks must call the collectives of all of them in one order.
  virtual comm::Backend& backend() = 0;

  /// Host memory, aligned to 64 bytes, that copies can use without blocking: pinned, on a GPU.
  virtual std::shared_ptr<std::byte> allocate_host(std::size_t bytes) = 0;
  /// Queue a copy on the compute stream. The host side is from `allocate_host`, and is in use
  /// until the next `synchronize`.
  virtual void upload(void* to_device, const void* from_host, std::size_t bytes) = 0;
  virtual void download(void* to_host, const void* from_device, std::size_t bytes) = 0;
  /// Queues a copy on the copy stream, beside compute. No queued work may use its destination.
  virtual void prefetch(void* to_device, const void* from_host, std::size_t bytes) = 0;
  /// Makes whatever is computed next see the prefetches so far.
  virtual void order_prefetches_before_compute() = 0;

  virtual std::unique_ptr<Timer> make_timer() = 0;

  /// Blocks until the compute stream is idle. Throws `comm::Error` if one of this device's groups
  /// has failed. A deadline or a stop that ends the wait throws too, and fails the operations in
  /// flight. On a CPU there is nothing to wait for, and any failure has been thrown already.
  virtual void synchronize(comm::Clock::time_point deadline, const std::stop_token& stop) = 0;
};

}  // namespace troupe::device

#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

// What CUDA's handles point to, so that this header needs none of CUDA's.
struct CUevent_st;
struct CUstream_st;

/// Owners for the CUDA runtime's handles. They belong to the calling thread's GPU, and throw
/// `std::runtime_error` when CUDA fails: that is a fault of this process, not of a peer.
namespace troupe::cuda {

/// Makes `gpu` the calling thread's, and returns it.
int select_gpu(int gpu);

/// A mark in a stream. Recording it again does not affect the waits already queued.
class Event {
 public:
  enum class Timing { off, on };

  explicit Event(Timing timing = Timing::off);

  /// Whether the stream has passed the latest mark. Never blocks.
  bool is_complete() const;
  /// Both must be timed, and complete.
  std::chrono::duration<double> since(const Event& earlier) const;

 private:
  friend class Stream;
  std::unique_ptr<CUevent_st, void (*)(CUevent_st*)> handle_;
};

/// A queue of GPU work. It has no `synchronize`, which might never return behind a collective.
class Stream {
 public:
  enum class Priority { normal, high };

  explicit Stream(Priority priority);

  CUstream_st* handle() const { return handle_.get(); }

  void record(Event& event);
  void wait_for(const Event& event);
  void upload(void* to_device, const void* from_pinned, std::size_t bytes);
  void download(void* to_pinned, const void* from_device, std::size_t bytes);

  /// Whether nothing more will run on it: it is idle, or the GPU has had a fatal error.
  bool has_stopped() const;

 private:
  std::unique_ptr<CUstream_st, void (*)(CUstream_st*)> handle_;
};

/// Page-locked host memory, which kernels can address too. Freeing it waits for the whole GPU.
std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes);

}  // namespace troupe::cuda

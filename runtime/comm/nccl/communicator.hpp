#pragma once

#include <future>
#include <memory>
#include <string>

#include "runtime/comm/call.hpp"
#include "runtime/device/cuda/runtime.hpp"

struct ncclComm;

namespace troupe::comm::nccl {

/// A fresh id for a communicator, as text.
std::string create_unique_id();

/// Throws `std::invalid_argument` unless `id` has the form that `create_unique_id` gives.
void check_unique_id(const std::string& id);

/// One non-blocking NCCL communicator and the stream that it works on. No call waits for a peer,
/// and only one thread may be inside at a time. A peer's fault throws `comm::Error`, and a fault
/// of our own `std::runtime_error`; after either, only `abort` is left.
class Communicator {
 public:
  struct Place {
    int gpu = 0;
    int rank = 0;
    int size = 1;
    int max_blocks = 0;  ///< thread blocks in one kernel; 0 leaves it to NCCL
  };

  explicit Communicator(const Place& place) : place_(place) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  cuda::Stream& stream() { return *stream_; }

  void join(const std::string& id);
  bool has_joined() const { return handle_ != nullptr; }

  /// Whether NCCL has finished with the last call. Until then there must be no other call, and
  /// that call's kernel may not be on the stream yet.
  bool is_settled();

  /// Any call but a barrier, with `peer` as a rank of this communicator.
  void call(const Request& request);

  /// Stops the kernels and frees the communicator, in the background.
  void abort();
  /// Frees an idle communicator in the background, once the peers have all that it sent.
  void destroy();

  /// After `abort`: whether it will touch no buffer again.
  bool is_quiet() const;
  void wait_until_released(std::chrono::steady_clock::time_point limit) const;

 private:
  template <class Release>
  void release(Release function);

  Place place_;
  // High priority, so that a peer is not kept waiting while our compute fills the GPU.
  std::shared_ptr<cuda::Stream> stream_ =
      std::make_shared<cuda::Stream>(cuda::Stream::Priority::high);
  ncclComm* handle_ = nullptr;
  bool is_launching_ = false;
  std::future<void> released_;
};

}  // namespace troupe::comm::nccl

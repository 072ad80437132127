#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/comm/call.hpp"
#include "runtime/cuda/api/runtime.hpp"

struct ncclComm;

namespace troupe::comm::nccl {

/// A fresh id for a communicator, as text.
std::string create_unique_id();

/// Throws `std::invalid_argument` unless `id` has the form that `create_unique_id` gives.
void check_unique_id(const std::string& id);

/// One non-blocking NCCL communicator and the stream that it works on. No call waits for a peer. A
/// peer's fault throws `comm::Error`, and a fault of our own `std::runtime_error`; after either,
/// only `abort` is left.
///
/// `check` and `abort` never enter CUDA, and one thread may call them while another is in any call.
class Communicator {
 public:
  struct Place {
    int gpu = 0;
    int rank = 0;
    int size = 1;
    int max_blocks = 0;  ///< thread blocks in one kernel; 0 leaves it to NCCL
  };

  explicit Communicator(const Place& place);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() { destroy(); }

  cuda::Stream& stream() { return shared_->stream; }

  void join(const std::string& id);

  /// Throws if it has failed.
  void check();
  /// Whether NCCL has finished with the last call. Until then there must be no other call, and
  /// that call's kernel may not be on the stream yet.
  bool is_settled();

  /// Any call but a barrier, with `peer` as a rank of this communicator.
  void call(const Request& request);

  /// Stops the kernels and frees the communicator, in the background.
  void abort() { release(Release::abort); }
  /// Frees an idle communicator in the background, once the peers have all that it sent.
  void destroy() { release(Release::destroy); }

  /// After `abort`: whether it will touch no buffer again.
  bool is_quiet() const;
  void wait_until_released(std::chrono::steady_clock::time_point limit) const;

 private:
  enum class Release { abort, destroy };

  /// With the thread that releases it, which may outlive this object.
  struct Shared {
    // High priority, so that a peer is not kept waiting while our compute fills the GPU.
    cuda::Stream stream{cuda::Stream::Priority::high};
    std::mutex in_use;  ///< NCCL allows one thread in a communicator
    ncclComm* handle = nullptr;
    bool is_released = false;
  };

  void release(Release how);

  Place place_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  bool is_launching_ = false;
  std::optional<std::promise<Release>> order_{std::in_place};  ///< until it is given
  std::future<void> released_;
};

}  // namespace troupe::comm::nccl

#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "runtime/comm/backend.hpp"
#include "runtime/cuda/nccl/diagnosis.hpp"
#include "runtime/cuda/nccl/operation_queue.hpp"
#include "runtime/cuda/nccl/timeouts.hpp"

namespace troupe::comm::nccl {

/// The dispatcher's record of a group. Only `options` may be read without its lock.
struct GroupState {
  GroupOptions options;
  std::list<OperationQueue> queues;
  std::uint64_t collectives = 0;
  std::shared_ptr<Diagnosis> diagnosis;  ///< its own, once it has failed
  std::shared_ptr<Diagnosis> cause;      ///< that of the group which failed first
};

/// Drives all the groups of one GPU. Whoever waits moves every queue on, and a launcher thread does
/// so meanwhile. A watchdog thread looks for deadlines and lost peers.
///
/// 1. A thread that waits in CUDA behind a stuck kernel can hold up all other calls into CUDA. So
///    none is made under the lock, and none by the watchdog or by `abort`.
/// 2. Collectives are launched in the order of their calls, across all groups.
/// 3. Groups fail together: an abort waits for every kernel on the GPU, so all must be stopped.
/// 4. An error is thrown only once the aborted kernels have ended.
class Dispatcher {
 public:
  Dispatcher(int gpu, cuda::Stream& compute, Timeouts timeouts);
  ~Dispatcher();

  int gpu() const { return gpu_; }

  void open(GroupState& group);
  OperationQueue& add_queue(GroupState& group, OperationQueue::Setup setup);
  /// Waits for what was ordered before compute, aborts anything else in flight, frees the queues.
  void close(GroupState& group);
  /// Safe from any thread.
  void abort(GroupState& group, const std::string& reason);

  std::shared_ptr<Operation> submit(GroupState& group, OperationQueue& queue,
                                    const Request& request);
  bool poll(GroupState& group, const Operation& operation);
  void wait(GroupState& group, const Operation& operation);
  void order_before_compute(GroupState& group, Operation& operation);

  /// See `Device::synchronize`.
  void wait_for(const cuda::Event& event, Clock::time_point deadline, const std::stop_token& stop);

 private:
  struct InFlight {
    GroupState* group = nullptr;
    const Operation* operation = nullptr;
  };

  template <class Condition>
  void advance_until(Lock& lock, const Condition& is_met);
  void advance(Lock& lock);
  /// Keeps other threads from advancing for as long as the result lives.
  Lock take_queues(Lock& lock);
  /// Visits a group's queues, and fails it with what that throws.
  template <class Visit>
  void visit_queues(GroupState& group, const Visit& visit);
  void launch_in_background();
  void watch();
  bool is_idle() const { return most_urgent().group == nullptr && !abort_deadline_; }

  InFlight most_urgent() const;
  bool holds_back_work() const;
  std::shared_ptr<cuda::Event> spare_event();

  void enforce_deadline();
  void time_out(const InFlight& late, Clock::time_point deadline);
  void fail(GroupState& culprit, const Failure& failure);
  [[noreturn]] void raise(Lock& lock, const GroupState& group);

  int gpu_;
  cuda::Stream& compute_;
  Timeouts timeouts_;
  std::vector<std::shared_ptr<cuda::Event>> events_;  ///< spare where nobody else holds them

  std::mutex advancing_;  ///< taken before `mutex_`, and held across calls into CUDA
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<GroupState*> groups_;
  std::uint64_t turns_given_ = 0;
  std::uint64_t turn_ = 0;
  Clock::time_point last_submission_;
  std::optional<Clock::time_point> abort_deadline_;  ///< while aborted kernels may still run
  bool closing_ = false;
  std::thread launcher_;
  std::thread watchdog_;
};

}  // namespace troupe::comm::nccl

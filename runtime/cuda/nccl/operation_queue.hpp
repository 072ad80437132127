#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <random>
#include <span>
#include <string>

#include "runtime/comm/call.hpp"
#include "runtime/comm/work.hpp"
#include "runtime/cuda/api/runtime.hpp"
#include "runtime/cuda/nccl/communicator.hpp"
#include "runtime/cuda/nccl/unlocked.hpp"

namespace troupe::comm::nccl {

struct Operation {
  enum class Stage {
    queued,
    announcing,  ///< under `check_calls`: NCCL is launching the exchange of the ranks' calls
    comparing,   ///< that exchange is on the stream
    launching,
    launched,
    complete,
  };

  Request request;
  Clock::time_point deadline;
  /// Marks the compute that it follows; from `launched` on, its own end.
  std::shared_ptr<cuda::Event> event;
  std::uint64_t number = 0;  ///< among its group's collectives
  std::uint64_t turn = 0;    ///< among the collectives of all groups on the GPU
  std::uint64_t token = 0;   ///< of a barrier
  Stage stage = Stage::queued;
  bool precedes_compute = false;
};

/// Operations that run one after the other on one communicator: a group's collectives, or its
/// transfers from one rank to another. They queue here for as long as NCCL cannot take them.
///
/// An aborted NCCL kernel still signals its peers, which then end well with garbage. So a barrier
/// sums a token, which its kernel reads from host memory, and which a rank takes back before it
/// aborts. The sum is right only if no rank had aborted by the time its kernel ran. Tokens are
/// pseudo-random, so what an earlier barrier left in NCCL's buffers does not add up either.
///
/// All calls need the dispatcher's lock.
class OperationQueue {
 public:
  /// Once about a thousand entries wait in a stream, queuing one more blocks the host.
  static constexpr std::size_t max_launched = 128;
  using Tokens = std::span<std::uint64_t>;

  struct Setup {
    Communicator::Place place;
    std::future<std::string> id;
    int group_rank = 0;
    bool check_calls = false;
    std::span<Call> scratch;  ///< pinned: one for each rank of `place`
    Tokens tokens;            ///< pinned: `max_launched` of them, on a queue for collectives
  };

  // NOLINTNEXTLINE(bugprone-random-generator-seed): all ranks must draw the same tokens
  explicit OperationQueue(Setup setup) : setup_(std::move(setup)), communicator_(setup_.place) {}

  void push(std::shared_ptr<Operation> operation);

  /// Does all that can be done without waiting for a peer, and lets go of `lock` around each call
  /// into CUDA. One thread at a time may be inside. A collective is launched only in its turn,
  /// which it then passes on. Throws if the communicator has failed or the ranks' calls differ.
  void advance(std::uint64_t& turn, Lock& lock);

  /// Those not yet complete, oldest first.
  const std::deque<std::shared_ptr<Operation>>& operations() const { return operations_; }
  /// Whether some operation's kernel needs another `advance` before it can start.
  bool holds_back_work() const;

  /// Fails, on every rank, the barriers whose kernels have yet to run here.
  void withdraw_tokens() const;
  void abort();
  /// Whether it was aborted, and `advance` has not yet seen its kernels end.
  bool is_aborting() const { return is_aborted_ && !is_quiet_; }
  Communicator& communicator() { return communicator_; }

 private:
  void retire_complete(Lock& lock);
  std::uint64_t& place_of_token(const Operation& barrier) const;

  // These are called without the lock.
  Operation::Stage move_on(const Operation& operation);
  bool is_ready();
  void announce(const Call& call);
  void compare(const Call& call) const;
  void launch(const Operation& operation);
  void enqueue(Request request);

  Setup setup_;
  Communicator communicator_;
  std::mt19937_64 tokens_;
  std::deque<std::shared_ptr<Operation>> operations_;
  std::size_t launched_ = 0;  ///< of `operations_`
  bool is_aborted_ = false;
  bool is_quiet_ = false;
};

}  // namespace troupe::comm::nccl

#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <span>
#include <string>

#include "runtime/comm/call.hpp"
#include "runtime/comm/nccl/communicator.hpp"
#include "runtime/comm/work.hpp"
#include "runtime/device/cuda/runtime.hpp"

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
  Stage stage = Stage::queued;
  bool precedes_compute = false;
};

/// Operations that run one after the other on one communicator: a group's collectives, or its
/// transfers from one rank to another. They queue here for as long as NCCL cannot take them.
class Lane {
 public:
  struct Setup {
    Communicator::Place place;
    std::future<std::string> id;
    int group_rank = 0;
    bool check_calls = false;
    std::span<Call> scratch;  ///< pinned: one for each rank of `place`, and one more
  };

  explicit Lane(Setup setup) : setup_(std::move(setup)), communicator_(setup_.place) {}

  void push(std::shared_ptr<Operation> operation) { operations_.push_back(std::move(operation)); }

  /// Does all that can be done without waiting. A collective is launched only in its turn, which
  /// it then passes on. Throws if the communicator has failed or the ranks' calls differ.
  void advance(std::uint64_t& turn);

  /// Those not yet complete, oldest first.
  const std::deque<std::shared_ptr<Operation>>& operations() const { return operations_; }
  /// Whether some operation's kernel needs another `advance` before it can start.
  bool holds_back_work() const;

  void abort();
  Communicator& communicator() { return communicator_; }

 private:
  bool join();
  void retire_complete();
  bool move_on(Operation& operation, std::uint64_t& turn);
  void announce(Operation& operation);
  void compare(const Call& call) const;
  void launch(Operation& operation);
  void enqueue(Request request);

  Setup setup_;
  Communicator communicator_;
  std::deque<std::shared_ptr<Operation>> operations_;
  std::size_t launched_ = 0;  ///< of `operations_`
};

}  // namespace troupe::comm::nccl

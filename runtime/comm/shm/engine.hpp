#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/comm/cpu/pending_work.hpp"
#include "runtime/comm/shm/segment.hpp"
#include "runtime/comm/shm/stream.hpp"

namespace troupe::comm::shm {

/// Queues a rank's operations on their streams, moves them on, and ends them when they cannot
/// complete. Any thread may make any call. The lock belongs to this process, and is held for one
/// chunk of each stream at a time.
class Engine final : public PendingWork, public std::enable_shared_from_this<Engine> {
 public:
  Engine(Segment segment, std::chrono::milliseconds timeout, Progress progress);

  Work start(const Request& request);
  Motion advance() override;
  /// The life of the background thread. It returns once the group has ended.
  void serve();

  /// Ends the group, and tells the peers why. No buffer is touched after this returns.
  void fail(const Error& error);
  /// Ends the group. The peers can still finish what this rank has finished.
  void close();

 private:
  class Task;
  class Visit;

  struct Queue {
    std::unique_ptr<Stream> stream;
    std::deque<std::shared_ptr<Task>> tasks;
  };

  /// For a small all-reduce whose peers are there, a task would cost as much as the exchange. If
  /// this gives up, the stream goes on from where it got to.
  bool finish_at_once(const Request& request);
  void advance_until_stalled(const Task& task);
  template <class Done>
  void drive_until(const Done& done);

  // These need the lock.
  Queue& queue_for(const Call& call);
  Motion step_all();
  bool step(Queue& queue);
  bool inspect(Queue& queue, Clock::time_point now);
  void end(const Error& error);

  Segment segment_;
  Seat seat_;
  Header& header_;
  std::chrono::milliseconds timeout_;
  Progress progress_;

  std::atomic<int> visitors_ = 0;  // callers, to whom the background thread gives way
  std::atomic<int> failing_ = 0;   // threads in `fail`, to which every other gives way
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Queue>> queues_;  // made on first use
  std::vector<Queue*> busy_;
  Clock::time_point next_inspection_;
  std::optional<Error> error_;
};

}  // namespace troupe::comm::shm

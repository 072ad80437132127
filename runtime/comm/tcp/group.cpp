#include "runtime/comm/tcp/group.hpp"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "messages/text.hpp"
#include "runtime/comm/basic_group.hpp"
#include "runtime/comm/cpu/pending_work.hpp"
#include "runtime/comm/tcp/carrier.hpp"

namespace troupe::comm::tcp {
namespace {

struct Task {
  enum class State { running, complete, failed };

  Request request;
  Clock::time_point deadline;
  State state = State::running;
};

/// Gives each queue a thread that runs its operations in turn, and keeps their deadlines.
class Dispatcher {
 public:
  Dispatcher(const GroupOptions& options, std::optional<shm::Segment> segment,
             Clock::time_point deadline)
      : timeout_(options.timeout),
        carrier_(std::make_unique<Carrier>(options, std::move(segment), deadline,
                                           [this](const Error& error) { fail(error); })) {
    carrier_->mesh().start();
  }

  std::string_view transport() const { return carrier_->transport(); }

  std::shared_ptr<Task> start(const Request& request) {
    auto task = std::make_shared<Task>(Task{request, Clock::now() + timeout_});
    const std::lock_guard lock(mutex_);
    if (error_) {
      task->state = Task::State::failed;
      return task;
    }
    const Call& call = request.call;
    TaskQueue& queue = queues_[call.is_collective() ? QueueKey() : QueueKey(call.kind, call.peer)];
    if (!queue.thread.joinable()) queue.thread = std::thread([this, &queue] { serve(queue); });
    queue.tasks.push_back(task);
    queue.changed.notify_one();
    return task;
  }

  /// Blocks until the task has ended, or `limit`. Returns whether it is complete.
  bool await(const Task& task, Clock::time_point limit) {
    std::unique_lock lock(mutex_);
    while (task.state == Task::State::running) {
      const auto now = Clock::now();
      const Task* urgent = error_ || explaining_ ? nullptr : most_urgent();
      if (urgent != nullptr && now >= urgent->deadline) {
        time_out(urgent->request.call, lock);
      } else if (now < limit) {
        changed_.wait_until(lock, urgent != nullptr ? std::min(limit, urgent->deadline) : limit);
      } else {
        return false;
      }
    }
    if (task.state == Task::State::failed) throw Error(*error_);
    return true;
  }

  /// Returns once the connections are closed, whichever thread closes them.
  void fail(const Error& error) {
    std::call_once(failing_, [&] {
      {
        const std::lock_guard lock(mutex_);
        if (error_) return;
        error_ = error;
      }
      carrier_->fail(error);
    });
  }

  void close() {
    const auto error = aborted_error(carrier_->mesh().rank(), "it was closed");
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !explaining_; });
    const bool busy = most_urgent() != nullptr;
    // With nothing in flight there are no last words, so the peers can finish what this rank has.
    if (!busy && !error_) error_ = error;
    closed_ = true;
    lock.unlock();
    fail(error);
    for (auto& [key, queue] : queues_) {
      queue.changed.notify_one();
      queue.thread.join();
    }
    carrier_->mesh().stop();
    carrier_.reset();
  }

 private:
  /// The collectives, the sends to one peer, or the receives from one.
  using QueueKey = std::pair<CallKind, int>;

  struct TaskQueue {
    std::deque<std::shared_ptr<Task>> tasks;
    std::condition_variable changed;
    std::thread thread;
  };

  void serve(TaskQueue& queue) {
    std::unique_lock lock(mutex_);
    for (;;) {
      queue.changed.wait(lock, [&] { return closed_ || !queue.tasks.empty(); });
      if (queue.tasks.empty()) return;
      const auto task = queue.tasks.front();
      const bool sound = !error_;
      lock.unlock();
      const bool complete = sound && run(task->request);
      lock.lock();
      task->state = complete ? Task::State::complete : Task::State::failed;
      queue.tasks.pop_front();
      changed_.notify_all();
    }
  }

  bool run(const Request& request) {
    try {
      carrier_->run(request);
      return true;
    } catch (const Error& error) {
      fail(error);
    } catch (const std::exception& error) {
      fail(aborted_error(carrier_->mesh().rank(), error.what()));
    }
    return false;
  }

  const Task* most_urgent() const {
    const Task* urgent = nullptr;
    for (const auto& [key, queue] : queues_) {
      if (queue.tasks.empty()) continue;
      const Task* first = queue.tasks.front().get();
      if (urgent == nullptr || first->deadline < urgent->deadline) urgent = first;
    }
    return urgent;
  }

  void time_out(Call call, std::unique_lock<std::mutex>& lock) {
    explaining_ = true;
    lock.unlock();
    fail(carrier_->explain_delay(call));
    lock.lock();
    explaining_ = false;
    changed_.notify_all();
  }

  std::chrono::milliseconds timeout_;
  std::once_flag failing_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<QueueKey, TaskQueue> queues_;
  std::optional<Error> error_;
  bool explaining_ = false;
  bool closed_ = false;
  std::unique_ptr<Carrier> carrier_;
};

class Operation final : public Work::Operation {
 public:
  Operation(std::shared_ptr<Dispatcher> dispatcher, std::shared_ptr<Task> task)
      : dispatcher_(std::move(dispatcher)), task_(std::move(task)) {}

  bool poll() override {
    advance_pending_work();
    return dispatcher_->await(*task_, Clock::time_point());
  }

  void wait() override {
    for (auto motion = advance_pending_work(); motion != Motion::idle;
         motion = advance_pending_work()) {
      const auto timeout = motion == Motion::moved ? Clock::duration() : pending_work_interval;
      if (dispatcher_->await(*task_, Clock::now() + timeout)) return;
    }
    dispatcher_->await(*task_, Clock::time_point::max());
  }

 private:
  std::shared_ptr<Dispatcher> dispatcher_;
  std::shared_ptr<Task> task_;
};

class TcpGroup final : public BasicGroup {
 public:
  TcpGroup(const GroupOptions& options, std::shared_ptr<Dispatcher> dispatcher)
      : BasicGroup(options.rank, static_cast<int>(options.hosts.size())),
        dispatcher_(std::move(dispatcher)),
        on_stop_(std::in_place, options.stop, Aborter{this}) {}

  ~TcpGroup() override {
    on_stop_.reset();
    dispatcher_->close();
  }

  std::string_view transport() const override { return dispatcher_->transport(); }

  void abort(const std::string& reason) override {
    dispatcher_->fail(aborted_error(rank(), reason));
  }

 private:
  Work start(const Request& request) override {
    const auto task = dispatcher_->start(request);
    return {std::make_shared<Operation>(dispatcher_, task), task->deadline};
  }

  std::shared_ptr<Dispatcher> dispatcher_;  // a `Work` may outlive its group
  std::optional<std::stop_callback<Aborter>> on_stop_;
};

}  // namespace

std::unique_ptr<Group> connect_group(const GroupOptions& options,
                                     std::optional<shm::Segment> segment,
                                     Clock::time_point deadline) {
  return std::make_unique<TcpGroup>(
      options, std::make_shared<Dispatcher>(options, std::move(segment), deadline));
}

}  // namespace troupe::comm::tcp

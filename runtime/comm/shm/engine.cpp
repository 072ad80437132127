#include "runtime/comm/shm/engine.hpp"

#include <algorithm>
#include <thread>

namespace troupe::comm::shm {
namespace {

/// No notification comes for a death or a deadline, so a stalled rank looks for them this often.
constexpr std::chrono::milliseconds inspection_interval{2};
/// A wait that has gone on for long looks less often, so that an idle group costs next to nothing.
constexpr std::chrono::milliseconds longest_sleep{20};

}  // namespace

class Engine::Task final : public Work::Operation {
 public:
  enum class State { running, complete, failed };

  Task(std::shared_ptr<Engine> engine, const Request& request)
      : request(request), deadline(Clock::now() + engine->timeout_), engine_(std::move(engine)) {}

  bool poll() override;
  void wait() override;
  bool ended() const { return state.load(std::memory_order_acquire) != State::running; }

  const Request request;
  const Clock::time_point deadline;
  std::atomic<State> state = State::running;

 private:
  bool outcome() const {
    const auto now = state.load(std::memory_order_acquire);
    if (now == State::failed) throw Error(*engine_->error_);
    return now == State::complete;
  }

  std::shared_ptr<Engine> engine_;
};

/// While one exists the background thread stands aside, so a caller gets the lock within a chunk
/// and two threads never spin for the same operation.
class Engine::Visit {
 public:
  explicit Visit(Engine& engine) : engine_(engine) { ++engine_.visitors_; }

  ~Visit() {
    if (--engine_.visitors_ > 0 || engine_.progress_ == Progress::caller) return;
    std::unique_lock lock(engine_.mutex_);
    const bool needed = !engine_.busy_.empty();
    lock.unlock();
    if (needed) engine_.changed_.notify_one();
  }

 private:
  Engine& engine_;
};

template <class Done>
void Engine::drive_until(const Done& done) {
  Backoff backoff;
  int sleeps = 0;
  while (!done()) {
    const auto own = advance();
    if (own == Motion::idle) return;
    const auto others = own == Motion::stalled ? advance_pending_work(this) : Motion::idle;
    if (own == Motion::moved || others == Motion::moved) {
      backoff.reset();
      sleeps = 0;
    } else if (!backoff.pause()) {
      const auto ticket = header_.wake_signal.listen();
      if (advance() != Motion::stalled || done()) continue;
      const auto usual = others == Motion::idle ? inspection_interval : pending_work_interval;
      sleeps = std::min(sleeps + 1, 1000);
      header_.wake_signal.sleep(
          ticket, std::min<std::chrono::microseconds>(usual * (1 + sleeps / 8), longest_sleep));
    }
  }
}

bool Engine::Task::poll() {
  if (engine_->progress_ == Progress::caller) engine_->advance_until_stalled(*this);
  if (!ended()) advance_pending_work(engine_.get());
  return outcome();
}

void Engine::Task::wait() {
  if (!ended()) {
    const Visit visit(*engine_);
    engine_->drive_until([&] { return ended(); });
  }
  outcome();
}

Engine::Engine(Segment segment, std::chrono::milliseconds timeout, Progress progress)
    : segment_(std::move(segment)),
      seat_{Layout(segment_.memory.get(), static_cast<int>(segment_.members.size())),
            segment_.index, segment_.members},
      header_(seat_.layout.header()),
      timeout_(timeout),
      progress_(progress),
      queues_(1 + 2 * segment_.members.size()) {}

bool Engine::finish_at_once(const Request& request) {
  constexpr std::size_t most_bytes = 8 << 10;
  constexpr int most_steps = 200;  // about a microsecond
  if (request.call.kind != CallKind::all_reduce || request.call.bytes() > most_bytes) return false;
  const std::lock_guard lock(mutex_);
  if (error_ || !busy_.empty()) return false;
  Stream& stream = *queue_for(request.call).stream;
  try {
    for (int step = 0; step < most_steps; ++step) {
      if (stream.step(request) == Stream::Step::finished) return true;
    }
  } catch (const Error& error) {
    end(error);
  }
  return false;
}

Work Engine::start(const Request& request) {
  if (progress_ == Progress::caller && finish_at_once(request))
    return {nullptr, Clock::now() + timeout_};
  const auto self = shared_from_this();
  auto task = std::make_shared<Task>(self, request);
  {
    const Visit visit(*this);
    const std::lock_guard lock(mutex_);
    if (error_) return failed_work(*error_);
    Queue& queue = queue_for(request.call);
    if (queue.tasks.empty()) busy_.push_back(&queue);
    queue.tasks.push_back(task);
  }
  if (progress_ == Progress::caller) {
    add_pending_work(self);
    advance_until_stalled(*task);
  } else {
    header_.wake_signal.notify();  // the background thread may be asleep on another stream
  }
  const auto deadline = task->deadline;
  return {std::move(task), deadline};
}

void Engine::advance_until_stalled(const Task& task) {
  while (!task.ended() && advance() == Motion::moved) continue;
}

Motion Engine::advance() {
  // A mutex is not fair: a busy thread could keep an abort out until its operation is over.
  while (failing_ > 0) std::this_thread::yield();
  const std::lock_guard lock(mutex_);
  try {
    return step_all();
  } catch (const Error& error) {
    end(error);
    return Motion::moved;
  }
}

void Engine::serve() {
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return error_ || (!busy_.empty() && visitors_ == 0); });
      if (error_) return;
    }
    drive_until([&] { return visitors_ > 0; });
  }
}

void Engine::fail(const Error& error) {
  ++failing_;
  const std::lock_guard lock(mutex_);
  --failing_;
  end(error);
}

void Engine::close() {
  const Visit visit(*this);
  const std::lock_guard lock(mutex_);
  const auto error = aborted_error(seat_.names[seat_.rank], "it was closed");
  if (!busy_.empty()) end(error);
  if (!error_) error_ = error;
  segment_.heartbeat = {};
  changed_.notify_one();
}

Engine::Queue& Engine::queue_for(const Call& call) {
  const bool sends = call.kind == CallKind::send;
  auto& queue = queues_[call.is_collective() ? 0 : 1 + 2 * call.peer + (sends ? 1 : 0)];
  if (!queue) {
    queue = std::make_unique<Queue>();
    queue->stream = call.is_collective() ? make_collective_stream(seat_)
                    : sends              ? make_send_stream(seat_, call.peer)
                                         : make_recv_stream(seat_, call.peer);
  }
  return *queue;
}

Motion Engine::step_all() {
  if (busy_.empty()) return Motion::idle;
  // Read before the streams: what a peer completed before it failed must complete here too.
  const int alarm = header_.alarm.load();
  bool moved = false;
  for (Queue* queue : busy_) moved = step(*queue) || moved;
  if (!moved && alarm != 0) throw seat_.layout.last_words(alarm - 1).heard();

  if (!moved || busy_.size() > 1) {
    if (const auto now = Clock::now(); now >= next_inspection_) {
      next_inspection_ = now + inspection_interval;
      for (Queue* queue : busy_) moved = inspect(*queue, now) || moved;
    }
  }
  std::erase_if(busy_, [](const Queue* queue) { return queue->tasks.empty(); });
  return moved ? Motion::moved : Motion::stalled;
}

bool Engine::step(Queue& queue) {
  Task& task = *queue.tasks.front();
  const auto step = queue.stream->step(task.request);
  if (step == Stream::Step::finished) {
    task.state = Task::State::complete;
    queue.tasks.pop_front();
    header_.wake_signal.notify();  // another thread may be waiting for it
  }
  return step != Stream::Step::stalled;
}

/// Throws if the queue's operation cannot complete or is overdue. Returns whether it moved.
bool Engine::inspect(Queue& queue, Clock::time_point now) {
  if (queue.tasks.empty()) return false;
  const Call call = queue.tasks.front()->request.call;
  const bool overdue = now >= queue.tasks.front()->deadline;
  int gone = -1;
  for (int rank = 0; rank < seat_.layout.ranks() && gone < 0; ++rank) {
    const bool involved = call.is_collective() ? rank != seat_.rank : rank == call.peer;
    if (involved && segment_.is_gone(rank)) gone = rank;
  }
  if (gone < 0 && !overdue) return false;

  // A peer may have done its part just before it left, or have left because of another.
  auto awaited = queue.stream->awaited();
  if (step(queue)) return true;
  if (const int alarm = header_.alarm.load()) throw seat_.layout.last_words(alarm - 1).heard();
  const int name = seat_.names[seat_.rank];
  if (gone >= 0) throw lost_peer_error(name, seat_.names[gone]);
  for (int& rank : awaited) rank = seat_.names[rank];
  throw timeout_error(
      name, call, timeout_,
      name_ranks(awaited) + (queue.stream->midway() ? " stalled" : " never arrived"));
}

void Engine::end(const Error& error) {
  if (error_) return;
  error_ = error;
  seat_.layout.last_words(seat_.rank) = LastWords(error);
  int quiet = 0;
  header_.alarm.compare_exchange_strong(quiet, seat_.rank + 1);
  for (Queue* queue : std::exchange(busy_, {})) {
    for (const auto& task : std::exchange(queue->tasks, {})) task->state = Task::State::failed;
  }
  header_.wake_signal.notify();
  changed_.notify_one();
}

}  // namespace troupe::comm::shm

#include "runtime/cuda/nccl/dispatcher.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/comm/failure.hpp"

namespace troupe::comm::nccl {
namespace {

using namespace std::chrono_literals;
using Stage = Operation::Stage;

constexpr Clock::duration shortest_sleep = 50us;
constexpr Clock::duration longest_sleep = 1ms;
constexpr Clock::duration watchdog_period = 5ms;

/// Looking again after a small share of the time waited so far adds little to any wait.
Clock::duration pause_since(Clock::time_point start) { return (Clock::now() - start) / 64; }

template <class Predicate>
bool any_queue(GroupState& group, const Predicate& predicate) {
  return std::any_of(group.queues.begin(), group.queues.end(), predicate);
}

bool has_work(const OperationQueue& queue) { return !queue.operations().empty(); }

bool is_awaited_by_compute(const OperationQueue& queue) {
  return std::any_of(queue.operations().begin(), queue.operations().end(),
                     [](const auto& operation) { return operation->precedes_compute; });
}

/// What a group that was only on the same GPU tells its peers.
Failure as_bystander(const GroupState& group, const Error& cause) {
  if (cause.kind() == Error::Kind::peer_failed) return {cause};
  return {
      aborted_error(group.options.rank, concat("another of its groups failed: ", cause.what()))};
}

}  // namespace

Dispatcher::Dispatcher(int gpu, cuda::Stream& compute, Timeouts timeouts)
    : gpu_(gpu),
      compute_(compute),
      timeouts_(std::move(timeouts)),
      launcher_([this] { launch_in_background(); }),
      watchdog_([this] { watch(); }) {}

Dispatcher::~Dispatcher() {
  {
    const Lock lock(mutex_);
    closing_ = true;
  }
  wake_.notify_all();
  launcher_.join();
  watchdog_.join();
}

void Dispatcher::open(GroupState& group) {
  const Lock lock(mutex_);
  groups_.push_back(&group);
}

OperationQueue& Dispatcher::add_queue(GroupState& group, OperationQueue::Setup setup) {
  std::list<OperationQueue> made;
  OperationQueue& queue = made.emplace_back(std::move(setup));
  const Lock lock(mutex_);
  group.queues.splice(group.queues.end(), made);
  return queue;
}

void Dispatcher::close(GroupState& group) {
  Lock lock(mutex_);
  advance_until(lock, [&] { return !any_queue(group, is_awaited_by_compute); });
  if (any_queue(group, has_work)) {
    fail(group, {aborted_error(group.options.rank, "it was closed with operations in flight")});
  }
  advance_until(lock, [&] { return !abort_deadline_; });
  {
    const Lock queues = take_queues(lock);
    groups_.remove(&group);
  }
  lock.unlock();

  const auto limit = Clock::now() + timeouts_.release;
  for (OperationQueue& queue : group.queues) queue.communicator().destroy();
  for (OperationQueue& queue : group.queues) queue.communicator().wait_until_released(limit);
}

void Dispatcher::abort(GroupState& group, const std::string& reason) {
  const auto error = aborted_error(group.options.rank, reason);
  const Lock lock(mutex_);
  if (group.cause) {
    group.cause->cut_short(error);
  } else if (std::find(groups_.begin(), groups_.end(), &group) != groups_.end()) {
    fail(group, {error});
  }
}

std::shared_ptr<Operation> Dispatcher::submit(GroupState& group, OperationQueue& queue,
                                              const Request& request) {
  auto operation = std::make_shared<Operation>(
      Operation{request, Clock::now() + group.options.timeout, spare_event()});
  compute_.record(*operation->event);

  Lock lock(mutex_);
  if (group.cause) return operation;
  if (request.call.is_collective()) {
    operation->number = group.collectives++;
    operation->turn = turns_given_++;
  }
  const bool was_idle = is_idle();
  last_submission_ = Clock::now();
  queue.push(operation);
  if (was_idle) wake_.notify_all();  // first, as CUDA may block this thread
  advance(lock);
  if (holds_back_work()) wake_.notify_all();
  return operation;
}

bool Dispatcher::poll(GroupState& group, const Operation& operation) {
  Lock lock(mutex_);
  advance(lock);
  if (operation.stage == Stage::complete) return true;
  if (group.cause) raise(lock, group);
  return false;
}

void Dispatcher::wait(GroupState& group, const Operation& operation) {
  Lock lock(mutex_);
  advance_until(lock, [&] { return operation.stage == Stage::complete || group.cause; });
  if (operation.stage != Stage::complete) raise(lock, group);
}

void Dispatcher::order_before_compute(GroupState& group, Operation& operation) {
  Lock lock(mutex_);
  advance_until(lock, [&] { return operation.stage >= Stage::launched || group.cause; });
  if (operation.stage == Stage::complete) return;
  if (group.cause) raise(lock, group);
  operation.precedes_compute = true;
  lock.unlock();
  compute_.wait_for(*operation.event);
}

void Dispatcher::wait_for(const cuda::Event& event, Clock::time_point deadline,
                          const std::stop_token& stop) {
  const auto failed_group = [&] {
    return std::find_if(groups_.begin(), groups_.end(), [](auto* group) { return group->cause; });
  };
  bool is_complete = false;
  Lock lock(mutex_);
  advance_until(lock, [&] {
    is_complete = unlocked(lock, [&] { return event.is_complete(); });
    return is_complete || stop.stop_requested() || Clock::now() >= deadline ||
           failed_group() != groups_.end();
  });
  // The event may have passed only because NCCL gave up on a kernel.
  advance(lock);

  if (const auto late = most_urgent(); !is_complete && late.group != nullptr) {
    if (stop.stop_requested()) {
      fail(*late.group, {aborted_error(late.group->options.rank, "it was told to stop")});
    } else if (Clock::now() >= deadline) {
      time_out(late, deadline);
    }
  }
  if (const auto group = failed_group(); group != groups_.end()) raise(lock, **group);
  if (is_complete) return;
  if (stop.stop_requested()) throw Error(Error::Kind::aborted, "stopped waiting for the GPU");
  throw Error(Error::Kind::timed_out, concat("GPU ", gpu_, " did not finish by the deadline"));
}

template <class Condition>
void Dispatcher::advance_until(Lock& lock, const Condition& is_met) {
  const auto start = Clock::now();
  for (advance(lock); !is_met(); advance(lock)) {
    lock.unlock();
    if (const auto pause = pause_since(start); pause < shortest_sleep) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min(pause, longest_sleep));
    }
    lock.lock();
  }
}

void Dispatcher::advance(Lock& lock) {
  const Lock queues = take_queues(lock);
  // A launch may pass the turn to a group that was visited before.
  std::uint64_t turn_before = 0;
  do {
    turn_before = turn_;
    for (GroupState* group : groups_) {
      visit_queues(*group, [&](OperationQueue& queue) { queue.advance(turn_, lock); });
    }
  } while (turn_ != turn_before);

  enforce_deadline();
  const auto is_aborting = [](GroupState* group) {
    return any_queue(*group, std::mem_fn(&OperationQueue::is_aborting));
  };
  if (std::ranges::none_of(groups_, is_aborting)) abort_deadline_.reset();
}

Lock Dispatcher::take_queues(Lock& lock) {
  return unlocked(lock, [this] { return Lock(advancing_); });
}

template <class Visit>
void Dispatcher::visit_queues(GroupState& group, const Visit& visit) {
  try {
    for (OperationQueue& queue : group.queues) visit(queue);
  } catch (const Error& error) {
    fail(group, {error});
  } catch (const std::exception& fault) {
    fail(group, {.error = aborted_error(group.options.rank, fault.what()),
                 .own_fault = std::current_exception()});
  }
}

void Dispatcher::launch_in_background() {
  cuda::select_gpu(gpu_);
  Lock lock(mutex_);
  for (; !closing_; advance(lock)) {
    if (is_idle()) {
      wake_.wait(lock);
    } else if (holds_back_work()) {
      wake_.wait_for(lock,
                     std::clamp(pause_since(last_submission_), shortest_sleep, watchdog_period));
    } else {
      wake_.wait_for(lock, watchdog_period);
    }
  }
}

void Dispatcher::watch() {
  Lock lock(mutex_);
  while (!closing_) {
    for (GroupState* group : groups_) {
      visit_queues(*group, [](OperationQueue& queue) {
        if (has_work(queue)) queue.communicator().check();
      });
    }
    enforce_deadline();
    if (abort_deadline_ && Clock::now() >= *abort_deadline_) timeouts_.last_resort();
    wake_.wait(lock, [this] { return closing_ || !is_idle(); });
    wake_.wait_for(lock, watchdog_period, [this] { return closing_; });
  }
}

Dispatcher::InFlight Dispatcher::most_urgent() const {
  InFlight found;
  for (GroupState* group : groups_) {
    for (const OperationQueue& queue : group->queues) {
      if (!has_work(queue)) continue;
      const Operation* oldest = queue.operations().front().get();
      if (!found.operation || oldest->deadline < found.operation->deadline) found = {group, oldest};
    }
  }
  return found;
}

bool Dispatcher::holds_back_work() const {
  return std::any_of(groups_.begin(), groups_.end(), [](GroupState* group) {
    return any_queue(*group, [](const OperationQueue& queue) { return queue.holds_back_work(); });
  });
}

std::shared_ptr<cuda::Event> Dispatcher::spare_event() {
  // Under the lock, because that is where the watchdog lets go of an operation.
  Lock lock(mutex_);
  for (const auto& event : events_) {
    if (event.use_count() == 1) return event;
  }
  lock.unlock();
  return events_.emplace_back(std::make_shared<cuda::Event>());
}

void Dispatcher::enforce_deadline() {
  const InFlight next = most_urgent();
  if (next.group != nullptr && Clock::now() >= next.operation->deadline) {
    time_out(next, next.operation->deadline);
  }
}

void Dispatcher::time_out(const InFlight& late, Clock::time_point deadline) {
  const GroupOptions& options = late.group->options;
  const Call& call = late.operation->request.call;
  const auto waited = std::chrono::ceil<std::chrono::milliseconds>(
      std::max(deadline - (late.operation->deadline - options.timeout), Clock::duration::zero()));
  if (call.is_collective()) {
    fail(*late.group, {timeout_error(options.rank, call, waited, ""), late.operation->number});
  } else {
    const auto cause = concat("rank ", call.peer, " never arrived");
    fail(*late.group, {timeout_error(options.rank, call, waited, cause)});
  }
}

void Dispatcher::fail(GroupState& culprit, const Failure& failure) {
  if (culprit.cause) return;
  // All of them first: an abort on one queue lets the kernels that are queued on the others run.
  for (GroupState* group : groups_) {
    for (const OperationQueue& queue : group->queues) queue.withdraw_tokens();
  }
  const auto open_diagnosis = [&](GroupState& group, const Failure& known) {
    group.diagnosis =
        std::make_shared<Diagnosis>(group.options, known, group.collectives, timeouts_.diagnosis);
  };
  open_diagnosis(culprit, failure);
  for (GroupState* group : groups_) {
    if (group->cause) continue;
    if (group != &culprit) open_diagnosis(*group, as_bystander(*group, failure.error));
    group->cause = culprit.diagnosis;
    for (OperationQueue& queue : group->queues) queue.abort();
  }
  turn_ = turns_given_;
  abort_deadline_ = Clock::now() + timeouts_.abort;
  wake_.notify_all();
}

void Dispatcher::raise(Lock& lock, const GroupState& group) {
  advance_until(lock, [&] { return !abort_deadline_; });
  const auto cause = group.cause;
  lock.unlock();
  cause->raise();
}

void exit_with_kernels_running() {
  std::fputs("error: NCCL's kernels still run after an abort, so this process must end\n", stderr);
  std::_Exit(static_cast<int>(ExitStatus::failed));
}

}  // namespace troupe::comm::nccl

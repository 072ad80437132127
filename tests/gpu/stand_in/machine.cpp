#include "tests/gpu/stand_in/machine.hpp"

#include <algorithm>
#include <thread>

#include <doctest/doctest.h>

#include "tests/gpu/stand_in/state.hpp"

namespace troupe::stand_in {
namespace {

thread_local int selected_gpu = -1;

bool run_head(CUstream_st& stream) {
  if (stream.tasks.empty() || !stream.tasks.front()()) return false;
  stream.tasks.pop_front();
  ++stream.tasks_done;
  return true;
}

}  // namespace

Lock lock_machine() {
  static std::mutex mutex;
  return Lock(mutex);
}

State& state() {
  static State machine;
  return machine;
}

void breach(Rule rule, std::string what) { state().breaches.emplace_back(rule, std::move(what)); }

void set_current_gpu(int gpu) { selected_gpu = gpu; }

int current_gpu() {
  if (selected_gpu < 0) breach(Rule::select_a_gpu_first, "a thread never called cudaSetDevice");
  return selected_gpu;
}

bool step() {
  bool moved = false;
  for (auto& stream : state().streams) {
    while (stream.urgent && run_head(stream)) moved = true;
  }
  for (auto& stream : state().streams) {
    if (!stream.urgent && run_head(stream)) moved = true;
  }
  return moved;
}

void pause(Lock& lock) {
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(50));
  lock.lock();
}

bool wait_for_gpu(Lock& lock, int gpu) {
  ++state().counts.whole_gpu_waits;
  std::vector<std::pair<const CUstream_st*, std::uint64_t>> goals;
  for (const auto& stream : state().streams) {
    if (stream.gpu == gpu) goals.emplace_back(&stream, stream.tasks_done + stream.tasks.size());
  }
  const auto reached = [](const auto& goal) { return goal.first->tasks_done >= goal.second; };
  const auto limit = std::chrono::steady_clock::now() + state().conditions.deadlock_after;
  while (!std::all_of(goals.begin(), goals.end(), reached)) {
    if (step()) continue;
    if (std::chrono::steady_clock::now() > limit) return false;
    pause(lock);
  }
  return true;
}

void await_driver(Lock& lock) {
  while (state().locked_gpus.contains(selected_gpu)) pause(lock);
}

void linger(Lock& lock, bool Conditions::*condition) {
  if (!(state().conditions.*condition)) return;
  ++state().counts.lingering_threads;
  while (state().conditions.*condition) pause(lock);
  --state().counts.lingering_threads;
}

Machine::Machine() {
  const Lock lock = lock_machine();
  state() = {};
  set_current_gpu(-1);
}

Machine::~Machine() {
  audit();
  const Lock lock = lock_machine();
  for (const auto& found : state().breaches) FAIL_CHECK("breach: " << found.second);
}

void Machine::set(const Conditions& conditions) {
  const Lock lock = lock_machine();
  state().conditions = conditions;
}

void Machine::let_pass(std::chrono::milliseconds time) {
  const Lock lock = lock_machine();
  state().time += time;
}

Counts Machine::counts() const {
  const Lock lock = lock_machine();
  return state().counts;
}

std::vector<Rule> Machine::take_breaches() {
  const Lock lock = lock_machine();
  std::vector<Rule> rules;
  for (const auto& found : std::exchange(state().breaches, {})) {
    if (std::count(rules.begin(), rules.end(), found.first) == 0) rules.push_back(found.first);
  }
  return rules;
}

void Machine::audit() {
  const Lock lock = lock_machine();
  if (state().counts.open_communicators > 0) {
    breach(Rule::release_every_communicator, "a communicator was neither destroyed nor aborted");
  }
}

void launch(CUstream_st* stream, std::function<void()> kernel) {
  const Lock lock = lock_machine();
  stream->tasks.emplace_back([kernel = std::move(kernel)] {
    kernel();
    return true;
  });
}

Gate::Gate(CUstream_st* stream) {
  const Lock lock = lock_machine();
  stream->tasks.emplace_back([open = open_] { return open->load(); });
}

void run_until_stuck() {
  const Lock lock = lock_machine();
  for (int idle = 0; idle <= kernel_steps;) idle = step() ? 0 : idle + 1;
}

}  // namespace troupe::stand_in

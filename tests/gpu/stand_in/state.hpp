#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/gpu/stand_in/machine.hpp"

struct CUstream_st {
  /// Is called again and again at the head of its stream, until it returns true.
  using Task = std::function<bool()>;

  int gpu = 0;
  bool urgent = false;
  bool destroyed = false;
  bool awaits_launch = false;  ///< of an NCCL kernel, by a call in progress
  std::deque<Task> tasks;
  std::uint64_t tasks_done = 0;
};

/// What the files of the stand-in share.
namespace troupe::stand_in {

using Lock = std::unique_lock<std::mutex>;

/// How many steps an NCCL kernel takes, once nothing holds it up.
inline constexpr int kernel_steps = 3;

struct State {
  Conditions conditions;
  Counts counts;
  std::vector<std::pair<Rule, std::string>> breaches;
  std::list<CUstream_st> streams;
  std::map<const std::byte*, std::size_t> pinned;  ///< sizes by address
  std::set<int> locked_gpus;
  std::chrono::milliseconds time{};
};

/// Everything below needs this lock.
Lock lock_machine();
State& state();

void breach(Rule rule, std::string what);

/// The calling thread's GPU. The real default, GPU 0, hides a mistake, so here there is none.
void set_current_gpu(int gpu);
int current_gpu();

/// Moves every stream on a little, and tells whether any task ended.
bool step();

/// Lets other threads in for a moment.
void pause(Lock& lock);

/// Blocks until what is queued on `gpu` has run, as cudaFree does. False if that looks endless.
bool wait_for_gpu(Lock& lock, int gpu);

/// Blocks while another thread holds the driver's lock on the calling thread's GPU.
void await_driver(Lock& lock);

/// Blocks for as long as the condition holds.
void linger(Lock& lock, bool Conditions::*condition);

}  // namespace troupe::stand_in

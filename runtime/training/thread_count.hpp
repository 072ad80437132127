#pragma once

#include <chrono>

#include <ATen/Parallel.h>

#include "runtime/job/job.hpp"
#include "runtime/os/host.hpp"
#include "runtime/plan/threads.hpp"

namespace troupe::training {

/// Keeps LibTorch's threads within the cores that other programs leave, unless the job has chosen
/// their number. Shards keep theirs too, as what they all hold must get the same bits on each.
class ThreadCount {
 public:
  ThreadCount(const job::Job& job, const WorkerPlan& plan)
      : planned_(job.cluster.threads || plan.mesh.shards > 1 ? 1 : plan.threads) {}

  /// Between two steps, on the thread that computes.
  void adjust() {
    // The kernel counts a core's time in hundredths of a second.
    constexpr double window_seconds = 0.25;
    if (planned_ == 1) return;
    const Clock::time_point now = Clock::now();
    const double seconds = std::chrono::duration<double>(now - since_).count();
    if (seconds < window_seconds) return;
    const os::CoreTimes times = os::core_times();
    const plan::CoreUse use{(times.own_seconds - before_.own_seconds) / seconds,
                            times.cores - (times.busy_seconds - before_.busy_seconds) / seconds,
                            times.cores};
    // The first call only starts the clock: while a job is set up, its other processes are busy.
    const bool has_begun = before_.cores > 0;
    since_ = now;
    before_ = times;
    const int threads = plan::threads_for(use, at::get_num_threads(), planned_);
    if (has_begun && threads != at::get_num_threads()) at::set_num_threads(threads);
  }

 private:
  using Clock = std::chrono::steady_clock;

  int planned_;
  Clock::time_point since_;
  os::CoreTimes before_;
};

}  // namespace troupe::training

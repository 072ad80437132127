#pragma once

#include <functional>
#include <string>
#include <variant>

#include "actors/device.hpp"

namespace troupe::actors {

/// What a worker's process may want to know of. A freeze, or an admission, ends its place.
using WorkerNews = std::variant<worker_admitted, worker_accepted, freeze, barrier_passed>;

struct WorkerSetup {
  worker_reg registration;
  DeviceSetup device;
  std::function<void(const std::string&)> log;  ///< must not block
  /// The connection to the scheduler has closed. It must not block: look for one at the same
  /// address, on another thread, and call `offer_scheduler`. The worker keeps the deadline itself.
  std::function<void()> find_scheduler;
  /// Called once, as the worker quits: how the job ended for it, and why unless it is done.
  std::function<void(ExitStatus, const std::string&)> finish;
  std::function<void(const WorkerNews&)> tell;  ///< optional; must not block
};

worker_actor spawn_worker(caf::actor_system& system, const scheduler_actor& scheduler,
                          const WorkerSetup& setup);

void offer_scheduler(const worker_actor& worker, const scheduler_actor& scheduler);

}  // namespace troupe::actors

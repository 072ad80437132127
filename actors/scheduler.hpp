#pragma once

#include <functional>

#include "actors/interfaces.hpp"
#include "messages/events.hpp"
#include "runtime/engine/engine.hpp"

namespace troupe::actors {

struct SchedulerSetup {
  job::Job job;
  engine::JobFacts facts;
  std::function<void(events::Event)> publish;  ///< must not block
};

/// The actor quits when the job has ended and its members have left.
scheduler_actor spawn_scheduler(caf::actor_system& system, const SchedulerSetup& setup);

}  // namespace troupe::actors

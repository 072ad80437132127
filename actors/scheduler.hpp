#pragma once

#include <functional>

#include "actors/interfaces.hpp"
#include "messages/events.hpp"
#include "runtime/job/facts.hpp"

namespace troupe::actors {

struct SchedulerSetup {
  job::Job job;
  job::Facts facts;
  events::Past past;
  /// Neither may block. Whoever takes the events sends their receipts back to the actor.
  std::function<void(events::Event)> publish;
  std::function<void(const events::Staffing&)> staff;  ///< optional; called before workers are told
  Member identity;                                     ///< of its own process
};

/// The actor quits when the job has ended and its members have left.
scheduler_actor spawn_scheduler(caf::actor_system& system, const SchedulerSetup& setup);

/// For a job that will not run: it gives each member the verdict, and calls `on_gone` once that has
/// left.
scheduler_actor spawn_finished_scheduler(caf::actor_system& system, const stop_train& verdict,
                                         std::function<void(MemberId)> on_gone);

void send_receipt(const scheduler_actor& scheduler, const events::Receipt& receipt);

}  // namespace troupe::actors

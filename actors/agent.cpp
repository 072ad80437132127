#include "actors/agent.hpp"

#include <utility>

#include <caf/send.hpp>

#include "actors/shell.hpp"
#include "messages/text.hpp"

namespace troupe::actors {
namespace {

using Trouble = supervisor_report::Trouble;

constexpr std::chrono::milliseconds report_period{500};
/// How long processes get to exit by themselves once their job has ended.
constexpr std::chrono::seconds time_to_exit{2};
/// Before processes that kept failing are tried again.
constexpr std::chrono::seconds time_to_rest{30};

void dismiss(const supervisor_actor& supervisor) {
  if (supervisor) caf::anon_send_exit(supervisor, caf::exit_reason::user_shutdown);
}

}  // namespace

agent_actor spawn_agent(caf::actor_system& system, agent_info info) {
  return system.spawn([info]() -> agent_actor::behavior_type {
    return {[info](const agent_get& /*request*/) { return info; }};
  });
}

void Agent::on(const SupervisorRequest& request, Instant now) {
  if (const auto* job = std::get_if<init_supervisor>(&request.what))
    return take_on(request.from, *job, now);
  if (!served_ || served_->supervisor != request.from) return;
  if (const auto* order = std::get_if<supervisor_staffing>(&request.what)) {
    served_->heard = now;
    served_->processes->pools().staff(order->staffing);
  } else if (std::holds_alternative<supervisor_end>(request.what)) {
    served_->end_time = now;
    served_->processes->end_job();
  } else {
    served_->supervisor = nullptr;
    served_->processes->pools().pause();
  }
}

void Agent::on(const stop_request& request, Instant /*now*/) {
  log_("stopping: this agent " + request.reason);
  is_stopping_ = true;
  if (served_) served_->processes->withdraw();
}

bool Agent::serves(const init_supervisor& job) const {
  const init_supervisor& own = served_->job;
  return !served_->end_time && own.scheduler == job.scheduler && own.host == job.host &&
         own.job_digest == job.job_digest && own.output == job.output;
}

void Agent::take_on(const supervisor_actor& supervisor, const init_supervisor& job, Instant now) {
  // Its workers wait for their scheduler for long, but not at the cost of another job.
  if (served_ && !serves(job) &&
      (served_->end_time || (!served_->supervisor && served_->job.output == job.output) ||
       now - served_->heard > lease_of(served_->job))) {
    drop_job();
  }
  supervisor_report refusal{job.host, {}, Trouble::busy, "it is stopping"};
  try {
    if (!is_stopping_ && !served_) {
      served_ = {job, make_processes_()};
      log_(concat("serving ", printable(job.output), " for the scheduler at ", job.scheduler));
    }
    if (!is_stopping_ && serves(job)) {
      dismiss(std::exchange(served_->supervisor, supervisor));
      served_->processes->pools().pause();
      served_->job = job;
      served_->heard = now;
      return report(now);
    }
    if (!is_stopping_) refusal.cause = "it is serving " + printable(served_->job.output);
  } catch (const std::system_error& error) {
    refusal = {job.host, {}, Trouble::failing, error.what()};
  }
  caf::anon_send(supervisor, refusal);
  dismiss(supervisor);
}

bool Agent::tend(Instant now) {
  if (!served_) return !is_stopping_;
  HostProcesses& processes = *served_->processes;
  if (const auto cause = processes.reap()) rest(*cause, now);
  if (!served_->trouble.empty() && now > served_->resting_until) {
    served_->trouble.clear();
    processes.pools().try_again();
  }
  const bool is_ending = served_->end_time || is_stopping_;
  try {
    if (!is_ending && served_->trouble.empty()) processes.fill(served_->job);
  } catch (const std::system_error& error) {
    rest(error.what(), now);
  }

  // A script goes on after its loop.
  const scheduler::Seconds time_left = served_->job.script.words.empty()
                                           ? time_to_exit
                                           : scheduler::Seconds(served_->job.timeout_seconds);
  const bool has_waited = served_->end_time && now - *served_->end_time > time_left;
  const bool is_abandoned = now - served_->heard > scheduler::Seconds(served_->job.timeout_seconds);
  const bool is_over = has_waited || is_abandoned || (is_ending && processes.is_empty());
  if (is_over || now - served_->reported > report_period) report(now);
  if (!is_over) return true;
  log_(is_abandoned ? "its scheduler is gone for good" : "its processes have ended");
  drop_job();
  return !is_stopping_;
}

void Agent::drop_job() {
  if (!served_) return;
  served_->processes.reset();
  dismiss(served_->supervisor);
  served_.reset();
}

void Agent::rest(const std::string& cause, Instant now) {
  log_(served_->trouble = cause);
  served_->resting_until = now + time_to_rest;
  report(now);
}

void Agent::report(Instant now) {
  if (!served_->supervisor) return;  // the logs wait for the next
  served_->reported = now;
  const Trouble trouble = served_->trouble.empty() ? Trouble::none : Trouble::failing;
  caf::anon_send(served_->supervisor,
                 supervisor_report{served_->job.host, served_->processes->read_logs(), trouble,
                                   served_->trouble});
}

}  // namespace troupe::actors

// What the coordinator can say of the job as it is now.

#include <algorithm>
#include <cmath>

#include "messages/text.hpp"
#include "runtime/scheduler/coordinator.hpp"
#include "runtime/scheduler/waits.hpp"

namespace troupe::scheduler {

job_status Coordinator::status(Instant now) const {
  const plan::Timeline& timeline = history_.timeline();
  job_status status{journal_.generation, describe_phase(), history_.step(), timeline.last_step,
                    saver_.saved_step()};
  status.loss = history_.loss();
  if (stop_) status.cause = stop_->reason;
  const auto add = [&](MemberId member) -> MemberStatus& {
    const Membership::Entry& entry = *membership_.find(member);
    return status.members.emplace_back(
        MemberStatus{.row = membership_.row_of(member),
                     .step = entry.activity.step,
                     .doing = describe(entry.activity),
                     .silent_seconds = Seconds(now - entry.heard).count()});
  };

  std::vector<std::string> waits;
  if (phase_ == Phase::training) {
    waits = describe_waits(activities(), decision_.mesh());
    const double pace = progress_->pace().steps_per_second(now);
    status.samples_per_second = pace * static_cast<double>(timeline.samples) /
                                static_cast<double>(timeline.steps_per_epoch());
    if (pace > 0) status.seconds_left = static_cast<double>(status.last_step - status.step) / pace;
  }
  for (const RankedMember& row : membership_.rows()) {
    const Membership::Entry* entry = membership_.find(row.member.id);
    if (!entry || !entry->rank || decision_.layout.plans.empty()) continue;
    MemberStatus& member = add(row.member.id);
    member.at = decision_.layout.plans.front().place_of(row.rank);
    if (waits.empty()) continue;
    // A heartbeat may be older than the last step.
    member.step = std::max(member.step, history_.step());
    member.doing = waits[row.rank];
  }
  for (const RankedMember& row : membership_.others()) {
    MemberStatus& member = add(row.member.id);
    member.row = row;
    if (!membership_.find(row.member.id)->is_ready) continue;
    const std::string& role = row.member.role;
    member.doing = role == sampler_role  ? "serving batches"
                   : role == server_role ? "serving tables"
                   : role == spare_role  ? "waiting for a place"
                                         : "running";
  }
  return status;
}

std::string Coordinator::describe_phase() const {
  switch (phase_) {
    case Phase::gathering:
      return "waiting for " + describe_missing();
    case Phase::finding_checkpoint:
      return "looking for a checkpoint";
    case Phase::journaling:
      return "recovering";
    case Phase::setting_up:
      return "waiting for " + setup_->awaited();
    case Phase::training:
      return stop_ ? "stopping" : "training";
    default:
      return "ending";
  }
}

std::vector<Activity> Coordinator::activities() const {
  std::vector<Activity> by_rank;
  for (const RankedMember& row : membership_.rows()) {
    by_rank.push_back(membership_.find(row.member.id)->activity);
  }
  return by_rank;
}

void Coordinator::check_for_stall() {
  constexpr double slow_steps = 10;
  const Instant since = progress_->last_headway();
  const Seconds stalled = now_ - since;
  const Seconds limit = std::max(Seconds(job_.cluster.lease) + 2 * tick_period(),
                                 slow_steps * progress_->pace().step_time());
  if (stalled < limit || reported_wait_ == since) return;
  if (const auto waits = describe_stall(activities(), decision_.mesh())) {
    reported_wait_ = since;
    on(notice{generation_, concat("no headway for ", std::llround(stalled.count()),
                                  " s after step ", history_.step(), "; ", *waits)});
  }
}

}  // namespace troupe::scheduler

// What the coordinator can say of the job as it is now.

#include <algorithm>
#include <cmath>

#include "messages/text.hpp"
#include "runtime/control/coordinator.hpp"
#include "runtime/control/waits.hpp"

namespace troupe::control {

job_status Coordinator::status(Instant now) const {
  const plan::Timeline& timeline = history_.timeline();
  job_status status{journal_.generation, describe_phase(), history_.step(), timeline.last_step,
                    saver_.saved_step()};
  const auto add = [&](MemberId member) -> MemberStatus& {
    const Roster::Entry& entry = *roster_.find(member);
    return status.members.emplace_back(MemberStatus{.row = roster_.row_of(member),
                                                    .step = entry.activity.step,
                                                    .doing = describe(entry.activity),
                                                    .silent_seconds = Seconds(now - entry.heard).count()});
  };

  std::vector<std::string> waits;
  if (phase_ == Phase::training) {
    waits = describe_waits(activities(), decision_.mesh());
    status.samples_per_second = progress_->pace().steps_per_second(now) *
                                static_cast<double>(timeline.samples) /
                                static_cast<double>(timeline.steps_per_epoch());
  }
  for (const RankedMember& row : roster_.rows()) {
    const Roster::Entry* entry = roster_.find(row.member.id);
    if (!entry || !entry->rank || decision_.layout.plans.empty()) continue;
    MemberStatus& member = add(row.member.id);
    member.at = decision_.mesh().coordinate_of(row.rank);
    if (waits.empty()) continue;
    // A heartbeat may be older than the last step.
    member.step = std::max(member.step, history_.step());
    member.doing = waits[row.rank];
  }
  int number = 0;
  for (const Member& spare : roster_.spares()) {
    MemberStatus& member = add(spare.id);
    member.row.rank = number++;
    if (roster_.find(spare.id)->is_ready) member.doing = "waiting for a place";
  }
  return status;
}

std::string Coordinator::describe_phase() const {
  switch (phase_) {
    case Phase::mustering:
      if (!veterans_.empty()) {
        return concat("waiting for ", counted(std::ssize(veterans_), "worker"), " to come back");
      }
      if (roster_.ready() >= quorum()) return "recovering";
      return concat("waiting for ", counted(quorum() - roster_.ready(), "more worker"));
    case Phase::finding_checkpoint:
      return "looking for a checkpoint";
    case Phase::journaling:
      return "recovering";
    case Phase::assembling:
      return "waiting for " + assembly_->awaited();
    case Phase::training:
      return stop_ ? "stopping" : "training";
    default:
      return "ending";
  }
}

std::vector<Activity> Coordinator::activities() const {
  std::vector<Activity> by_rank;
  for (const RankedMember& row : roster_.rows()) {
    by_rank.push_back(roster_.find(row.member.id)->activity);
  }
  return by_rank;
}

void Coordinator::check_for_stall() {
  constexpr double slow_steps = 10;
  const Instant since = progress_->last_headway();
  const Seconds stalled = now_ - since;
  const Seconds patience =
      std::max(Seconds(job_.cluster.lease) + 2 * tick_period(), slow_steps * progress_->pace().step_time());
  if (stalled < patience || reported_stall_ == since) return;
  if (const auto waits = describe_stall(activities(), decision_.mesh())) {
    reported_stall_ = since;
    on(notice{generation_, concat("no headway for ", std::llround(stalled.count()),
                                  " s after step ", history_.step(), "; ", *waits)});
  }
}

}  // namespace troupe::control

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
  status.loss = history_.loss();
  if (stop_) status.cause = stop_->reason;
  const auto add = [&](MemberId member) -> MemberStatus& {
    const Roster::Entry& entry = *roster_.find(member);
    return status.members.emplace_back(
        MemberStatus{.row = roster_.row_of(member),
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
  for (const RankedMember& row : roster_.rows()) {
    const Roster::Entry* entry = roster_.find(row.member.id);
    if (!entry || !entry->rank || decision_.layout.plans.empty()) continue;
    MemberStatus& member = add(row.member.id);
    member.at = decision_.layout.plans.front().place_of(row.rank);
    if (waits.empty()) continue;
    // A heartbeat may be older than the last step.
    member.step = std::max(member.step, history_.step());
    member.doing = waits[row.rank];
  }
  for (const RankedMember& row : roster_.others()) {
    MemberStatus& member = add(row.member.id);
    member.row = row;
    if (!roster_.find(row.member.id)->is_ready) continue;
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
    case Phase::mustering:
      return "waiting for " + describe_missing();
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

Headcounts Coordinator::missing_helpers() const {
  Headcounts missing;
  for (const auto& [role, wanted] : job_.cluster.helpers()) {
    // Once it is under way, workers make up for a sampler that is missing.
    const std::int64_t count = wanted - roster_.headcount_of(role).ready;
    if (count > 0 && (role == server_role || !is_under_way_)) missing[role] = count;
  }
  return missing;
}

std::string Coordinator::describe_missing() const {
  if (!veterans_.empty()) return counted(std::ssize(veterans_), "worker") + " to come back";
  const Roster::Headcount workers = roster_.workers();
  std::vector<std::string> parts;
  if (workers.all < quorum()) parts.push_back(counted(quorum() - workers.all, "more worker"));
  if (workers.ready < std::min(workers.all, quorum())) {
    parts.push_back(counted(workers.all - workers.ready, "worker") + " to open the data");
  }
  for (const auto& [role, count] : missing_helpers())
    parts.push_back(counted(count, "more " + role));
  if (lacks_gpus_for_stages()) parts.emplace_back("a worker with a GPU");
  if (parts.empty()) return counted(std::ssize(muster_.asked()), "worker") + " to halt";
  const std::set<int> ranks = roster_.missing_launcher_ranks();
  return join(parts, " and ") +
         (ranks.empty() ? "" : " (" + name_numbers("rank", ranks) + " of the launcher)");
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
  const Seconds patience = std::max(Seconds(job_.cluster.lease) + 2 * tick_period(),
                                    slow_steps * progress_->pace().step_time());
  if (stalled < patience || reported_wait_ == since) return;
  if (const auto waits = describe_stall(activities(), decision_.mesh())) {
    reported_wait_ = since;
    on(notice{generation_, concat("no headway for ", std::llround(stalled.count()),
                                  " s after step ", history_.step(), "; ", *waits)});
  }
}

}  // namespace troupe::control

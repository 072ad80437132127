#include "runtime/scheduler/recovery_plan.hpp"

#include <algorithm>
#include <deque>
#include <ranges>

#include "runtime/plan/ranks.hpp"

namespace troupe::scheduler {
namespace {

/// `entry` is null for a member that the journal does not list.
bool is_trusted(const Holding& holding, const Journal::Entry* entry, Generation journaled) {
  if (holding.generation == 0) return false;
  return entry && (entry->carries_state || holding.generation == journaled);
}

/// Its rank in the first replica.
int place_of(const Holding& holding, const Mesh& mesh) {
  return mesh.rank_at({.stage = holding.stage, .shard = holding.shard});
}

void keep_ranks(const HeldParts& parts, std::vector<Seat>& seats) {
  for (const auto& [rank, member] : parts.holders()) {
    const auto is_its = [id = member](const Seat& seat) { return seat.member.id == id; };
    if (!is_its(seats[rank])) std::swap(seats[rank], *std::ranges::find_if(seats, is_its));
  }
}

bool sits_before(const Seat& a, const Seat& b) { return plan::comes_before(a.member, b.member); }

/// `everyone` is in order, and empty so far.
std::vector<Seat> seat_whole(const std::vector<LoneReplica>& whole, const Mesh& mesh,
                             const std::vector<Seat>& everyone) {
  std::map<MemberId, const Seat*> unseated;
  for (const Seat& seat : everyone) unseated[seat.member.id] = &seat;
  std::vector<std::vector<Seat>> replicas(mesh.replicas);
  for (std::size_t index = 0; index < std::min(whole.size(), replicas.size()); ++index) {
    for (const MemberId member : whole[index].members) {
      const Seat& seat = *unseated.extract(member).mapped();
      replicas[index].push_back(
          {seat.member, Origin::own, seat.gpu, whole[index].step, whole[index].vote});
    }
  }
  auto next = everyone.begin();
  for (std::vector<Seat>& replica : replicas) {
    for (; std::ssize(replica) < mesh.stages * mesh.shards; ++next) {
      if (unseated.contains(next->member.id)) replica.push_back(*next);
    }
  }
  std::ranges::sort(replicas, sits_before, [](const auto& replica) { return replica.front(); });
  std::vector<Seat> seats;
  for (const std::vector<Seat>& replica : replicas)
    seats.insert(seats.end(), replica.begin(), replica.end());
  return seats;
}

}  // namespace

void RecoveryPlanner::record(const state_report& report) {
  if (auto asked = asked_.extract(report.member)) {
    answers_[report.member] = {std::move(asked.mapped()), report};
  }
}

void RecoveryPlanner::remove(MemberId member) {
  asked_.erase(member);
  answers_.erase(member);
}

std::vector<const state_report*> RecoveryPlanner::trusted(const Journal& journal,
                                                          const std::set<MemberId>& without) const {
  std::map<MemberId, const Journal::Entry*> listed;
  for (const Journal::Entry& entry : journal.members) listed[entry.member.id] = &entry;
  std::vector<const state_report*> reports;
  for (const auto& [id, reply] : answers_) {
    if (!without.contains(id) && is_trusted(reply.report.holding, listed[id], journal.generation))
      reports.push_back(&reply.report);
  }
  return reports;
}

LiveState RecoveryPlanner::furthest(const Journal& journal,
                                    const std::set<MemberId>& without) const {
  const std::vector<const state_report*> reports = trusted(journal, without);
  LiveState live;
  for (const state_report* report : reports) live.step = std::max(live.step, report->holding.step);

  for (const state_report* report : reports) {
    const Holding& holding = report->holding;
    if (holding.step + (holding.in_vote ? 1 : 0) < live.step) continue;
    live.holders.insert(report->member);

    if (holding.step < live.step) continue;
    live.vote = holding.last_vote;
    if (report->steps.size() > live.steps.size()) live.steps = report->steps;
  }
  return live;
}

std::map<Generation, HeldParts> RecoveryPlanner::parts_of(const std::set<MemberId>& holders) const {
  std::map<Generation, HeldParts> parts;
  for (const MemberId member : holders) {
    for (const Part& part : answers_.at(member).report.holding.parts)
      parts[part.generation].add(member, part);
  }
  return parts;
}

std::optional<LiveState> RecoveryPlanner::live_state(const Journal& journal, const Mesh& mesh,
                                                     const std::set<MemberId>& without) const {
  LiveState live = furthest(journal, without);
  if (const auto dealt = parts_of(live.holders); !dealt.empty()) {
    for (const auto& entry : dealt) {
      if (!entry.second.gap()) live.parts = entry.second;
    }
    return live.parts ? std::optional(live) : std::nullopt;
  }
  std::set<int> places;
  for (const MemberId member : live.holders)
    places.insert(place_of(answers_.at(member).report.holding, mesh));
  if (std::ssize(places) < mesh.stages * mesh.shards) return std::nullopt;
  return live;
}

std::optional<LiveState> RecoveryPlanner::lone_state(const Journal& journal, const Mesh& mesh,
                                                     const std::set<MemberId>& without) const {
  const std::vector<const state_report*> reports = trusted(journal, without);
  std::vector<LoneReplica> replicas = whole_replicas(reports, mesh);
  if (replicas.empty()) return std::nullopt;
  const Step step = replicas.front().step;
  return LiveState{.step = step,
                   .vote = replicas.front().vote,
                   .steps = gather_steps(reports, step),
                   .replicas = std::move(replicas)};
}

std::optional<std::string> RecoveryPlanner::gap_in_parts(const Journal& journal) const {
  const auto dealt = parts_of(furthest(journal, {}).holders);
  return dealt.empty() ? std::nullopt : dealt.begin()->second.gap();
}

bool RecoveryPlanner::has_member_of(const Journal& journal) const {
  return std::ranges::any_of(journal.members, [&](const Journal::Entry& entry) {
    const auto reply = answers_.find(entry.member.id);
    return reply != answers_.end() &&
           is_trusted(reply->second.report.holding, &entry, journal.generation);
  });
}

std::vector<StepReport> RecoveryPlanner::reported_steps(const Journal& journal,
                                                        Generation first) const {
  std::vector<StepReport> steps;
  for (const Journal::Entry& entry : journal.members) {
    const auto reply = answers_.find(entry.member.id);
    if (reply == answers_.end()) continue;
    const state_report& report = reply->second.report;
    if (report.holding.generation >= first &&
        is_trusted(report.holding, &entry, journal.generation))
      steps.insert(steps.end(), report.steps.begin(), report.steps.end());
  }
  return steps;
}

std::vector<Seat> RecoveryPlanner::seat(const Mesh& mesh,
                                        const std::optional<LiveState>& live) const {
  std::set<MemberId> holders = live ? live->holders : std::set<MemberId>();
  if (live && live->parts) {
    const auto members = live->parts->holders() | std::views::values;
    holders = {members.begin(), members.end()};
  }
  std::vector<Seat> everyone;
  everyone.reserve(answers_.size());
  for (const auto& [id, reply] : answers_) {
    everyone.push_back({reply.member, Origin::peer, reply.report.gpu});
  }
  std::ranges::sort(everyone, sits_before);
  if (live && !live->replicas.empty()) return seat_whole(live->replicas, mesh, everyone);

  std::vector<std::vector<Seat>> places(mesh.stages * mesh.shards);
  std::deque<Seat> empty;
  for (Seat& seat : everyone) {
    std::vector<Seat>* place = nullptr;
    if (holders.contains(seat.member.id)) {
      place = &places[place_of(answers_.at(seat.member.id).report.holding, mesh)];
    }
    if (place && std::ssize(*place) < mesh.replicas) {
      place->emplace_back(std::move(seat)).origin = Origin::own;
    } else {
      empty.push_back(std::move(seat));
    }
  }
  for (int replica = 0; replica < mesh.replicas; ++replica) {
    for (std::vector<Seat>& place : places) {
      if (std::ssize(place) > replica) continue;
      place.push_back(std::move(empty.front()));
      empty.pop_front();
    }
  }

  for (std::vector<Seat>& place : places) {
    std::ranges::sort(place, sits_before);
    if (holders.empty()) place.front().origin = Origin::checkpoint;
  }
  std::vector<Seat> seats;
  for (int replica = 0; replica < mesh.replicas; ++replica) {
    for (std::vector<Seat>& place : places) seats.push_back(std::move(place[replica]));
  }
  if (live && live->parts && live->parts->mesh().replicas == mesh.replicas)
    keep_ranks(*live->parts, seats);
  return seats;
}

}  // namespace troupe::scheduler

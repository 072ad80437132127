#include "runtime/scheduler/membership.hpp"

#include <algorithm>
#include <utility>

#include "messages/text.hpp"
#include "messages/version.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::scheduler {

std::optional<std::string> Membership::objection_to(const worker_reg& request) const {
  const Member& member = request.member;
  if (request.version != version()) {
    return concat("it runs Troupe ", quote(request.version), " and the scheduler ", version());
  }
  if (!request.job_digest.empty() && request.job_digest != job_digest_) {
    return concat("it belongs to another job: its digest is ", quote(request.job_digest),
                  " and the scheduler's ", quote(job_digest_));
  }
  if (!request.group.empty() && request.group != cluster_.group)
    return "this scheduler has no group " + quote(request.group);
  if (member.role != worker_role && member.role != sampler_role &&
      !cluster_.helpers().contains(member.role)) {
    return "this job has no place for the role " + quote(member.role);
  }
  if (const auto twin = launcher_ranks_.find(member.site.launcher_rank);
      twin != launcher_ranks_.end() && twin->second != member.id) {
    const Member& other = entries_.at(twin->second).member;
    return concat("its launcher's rank ", twin->first, " is taken, by pid ", other.pid, " on ",
                  printable(other.host));
  }
  if (const Entry* twin = find(member.id);
      twin && (twin->member.pid != member.pid || twin->member.host != member.host)) {
    return "a member with its id has already registered";
  }
  return std::nullopt;
}

void Membership::add(const worker_reg& request, Instant now) {
  entries_[request.member.id] = {request.member, request.only_if_needed, false, {}, now};
  const Member& member = request.member;
  if (member.role == worker_role) spares_.insert(member.id);
  if (member.site.launcher_rank >= 0) launcher_ranks_[member.site.launcher_rank] = member.id;
  ++headcounts_[member.role].all;
  if (!request.only_if_needed) ++headcounts_[member.role].volunteers;
}

Membership::Headcount Membership::headcount_of(const std::string& role) const {
  const auto found = headcounts_.find(role);
  return found == headcounts_.end() ? Headcount{} : found->second;
}

void Membership::remove(MemberId member) {
  const Entry& entry = entries_.at(member);
  Headcount& headcount = headcounts_[entry.member.role];
  --headcount.all;
  if (entry.is_ready) --headcount.ready;
  if (!entry.is_staffed) --headcount.volunteers;
  launcher_ranks_.erase(entry.member.site.launcher_rank);
  at_barrier_[entry.member.role].erase(member);
  entries_.erase(member);
  leavers_.erase(member);
  spares_.erase(member);
  ready_helpers_.erase(member);
}

void Membership::mark_ready(const worker_ready& ready) {
  Entry& entry = entries_.at(ready.member);
  if (ready.port != 0) entry.member.site.port = ready.port;
  if (!std::exchange(entry.is_ready, true)) ++headcounts_[entry.member.role].ready;
  if (entry.member.role != worker_role) ready_helpers_.insert(ready.member);
}

std::set<int> Membership::missing_launcher_ranks() const {
  std::set<int> missing;
  if (launcher_ranks_.empty()) return missing;
  const int size = entries_.at(launcher_ranks_.begin()->second).member.site.launcher_size;
  for (int rank = 0; rank < size; ++rank) {
    if (!launcher_ranks_.contains(rank)) missing.insert(rank);
  }
  return missing;
}

const Membership::Entry* Membership::find(MemberId member) const {
  const auto found = entries_.find(member);
  return found == entries_.end() ? nullptr : &found->second;
}

void Membership::seat(const std::vector<Member>& workers) {
  rows_ = plan::rank_in_order(workers);
  for (auto& entry : entries_) entry.second.rank.reset();
  for (const RankedMember& row : rows_) entries_.at(row.member.id).rank = plan::trainer_rank(row);
  spares_.clear();
  for (const auto& [id, entry] : entries_) {
    if (!entry.rank && entry.member.role == worker_role) spares_.insert(id);
  }
}

RankedMember Membership::row_of(MemberId member) const {
  const Entry& entry = entries_.at(member);
  if (entry.rank) return rows_[*entry.rank];
  if (ready_helpers_.contains(member)) {
    for (const RankedMember& row : helper_rows()) {
      if (row.member.id == member) return row;
    }
  }
  RankedMember row{entry.member};
  if (row.member.role == worker_role) row.member.role = spare_role;
  return row;
}

std::vector<Member> Membership::spares() const {
  std::vector<Member> members;
  members.reserve(spares_.size());
  for (const MemberId id : spares_) members.push_back(row_of(id).member);
  std::ranges::sort(members, plan::comes_before);
  return members;
}

std::vector<RankedMember> Membership::helper_rows() const {
  std::vector<Member> members;
  members.reserve(ready_helpers_.size());
  for (const MemberId id : ready_helpers_) members.push_back(entries_.at(id).member);
  std::vector<RankedMember> rows = plan::assign_ranks(std::move(members));
  for (RankedMember& row : rows) row.global_rank += static_cast<int>(rows_.size());
  return rows;
}

std::vector<RankedMember> Membership::others() const {
  std::vector<RankedMember> rows = helper_rows();
  int number = 0;
  for (const Member& spare : spares()) rows.push_back({spare, number++});
  return rows;
}

void Membership::announce_places(Generation generation, Actions& actions) const {
  const std::vector<RankedMember> helpers = helper_rows();
  worker_accepted place{generation, {}, {{worker_role, std::ssize(rows_)}}};
  for (const RankedMember& helper : helpers) ++place.counts[helper.member.role];
  for (const auto* rows : {&rows_, &helpers}) {
    for (const RankedMember& row : *rows) {
      place.row = row;
      place.samplers.clear();
      for (const RankedMember& sampler : helpers) {
        if (sampler.member.role != sampler_role) continue;
        const Site& site = sampler.member.site;
        const bool is_in_reach =
            site.machine == row.member.site.machine || !os::is_loopback(site.address);
        place.samplers.push_back(is_in_reach ? concat('[', site.address, "]:", site.port) : "");
        if (is_in_reach) continue;
        actions.push_back(Publish{events::Notice{
            plan::describe(sampler) + " came by loopback, and so serves only its own host"}});
      }
      if (find(row.member.id)) actions.push_back(ToWorker{row.member.id, place});
    }
  }
}

void Membership::reach_barrier(MemberId member) {
  if (const Entry* entry = find(member)) at_barrier_[entry->member.role].insert(member);
}

void Membership::pass_barriers(Generation generation, Actions& actions) {
  for (auto& [role, waiting] : at_barrier_) {
    if (std::ssize(waiting) < (role == worker_role ? std::ssize(rows_) : headcount_of(role).ready))
      continue;
    for (const MemberId member : std::exchange(waiting, {})) {
      actions.push_back(ToWorker{member, barrier_passed{generation}});
    }
  }
}

void Membership::renew(const heartbeat& beat, Instant now) {
  Entry& entry = entries_.at(beat.member);
  entry.heard = now;
  entry.activity = beat.activity;
}

void Membership::renew_all(Instant now) {
  for (auto& entry : entries_) entry.second.heard = now;
}

std::vector<MemberId> Membership::silent_for(Seconds duration, Instant now) const {
  std::vector<MemberId> silent;
  for (const auto& [id, entry] : entries_) {
    if (now - entry.heard > duration) silent.push_back(id);
  }
  return silent;
}

}  // namespace troupe::scheduler

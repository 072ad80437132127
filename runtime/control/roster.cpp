#include "runtime/control/roster.hpp"

#include <algorithm>
#include <utility>

#include "messages/text.hpp"
#include "messages/version.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::control {

std::optional<std::string> Roster::objection_to(const worker_reg& request) const {
  const Member& member = request.member;
  if (request.version != version()) {
    return concat("it runs Troupe ", quote(request.version), " and the scheduler ", version());
  }
  if (!request.job_digest.empty() && request.job_digest != job_digest_) {
    return concat("it belongs to another job: its digest is ", quote(request.job_digest),
                  " and the scheduler's ", quote(job_digest_));
  }
  if (!request.group.empty()) return "this scheduler has no group " + quote(request.group);
  if (member.role != worker_role) return "this job has no place for the role " + quote(member.role);
  if (const Entry* twin = find(member.id);
      twin && (twin->member.pid != member.pid || twin->member.host != member.host)) {
    return "a member with its id has already registered";
  }
  return std::nullopt;
}

void Roster::add(const worker_reg& request, Instant now) {
  entries_[request.member.id] = {request.member, request.only_if_needed, false, {}, now};
  spares_.insert(request.member.id);
  if (!request.only_if_needed) ++volunteers_;
}

void Roster::remove(MemberId member) {
  const Entry& entry = entries_.at(member);
  if (entry.is_ready) --ready_;
  if (!entry.is_staffed) --volunteers_;
  entries_.erase(member);
  leavers_.erase(member);
  spares_.erase(member);
}

void Roster::mark_ready(MemberId member) {
  if (!std::exchange(entries_.at(member).is_ready, true)) ++ready_;
}

const Roster::Entry* Roster::find(MemberId member) const {
  const auto found = entries_.find(member);
  return found == entries_.end() ? nullptr : &found->second;
}

void Roster::seat(const std::vector<Member>& workers) {
  rows_ = plan::rank_in_order(workers);
  for (auto& entry : entries_) entry.second.rank.reset();
  for (const RankedMember& row : rows_) entries_.at(row.member.id).rank = plan::trainer_rank(row);
  spares_.clear();
  for (const auto& [id, entry] : entries_) {
    if (!entry.rank) spares_.insert(id);
  }
}

RankedMember Roster::row_of(MemberId member) const {
  const Entry& entry = entries_.at(member);
  if (entry.rank) return rows_[*entry.rank];
  RankedMember row{entry.member};
  row.member.role = spare_role;
  return row;
}

std::vector<Member> Roster::spares() const {
  std::vector<Member> members;
  members.reserve(spares_.size());
  for (const MemberId id : spares_) members.push_back(row_of(id).member);
  std::ranges::sort(members, plan::comes_before);
  return members;
}

void Roster::renew(const heartbeat& beat, Instant now) {
  Entry& entry = entries_.at(beat.member);
  entry.heard = now;
  entry.activity = beat.activity;
}

void Roster::renew_all(Instant now) {
  for (auto& entry : entries_) entry.second.heard = now;
}

std::vector<MemberId> Roster::silent_for(Seconds duration, Instant now) const {
  std::vector<MemberId> silent;
  for (const auto& [id, entry] : entries_) {
    if (now - entry.heard > duration) silent.push_back(id);
  }
  return silent;
}

}  // namespace troupe::control

#include "runtime/control/roster.hpp"

#include <algorithm>
#include <utility>

#include "messages/text.hpp"
#include "messages/version.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::control {

Roster::Roster(int expected_workers, std::string job_digest)
    : expected_workers_(expected_workers), job_digest_(std::move(job_digest)) {}

std::optional<std::string> Roster::admit(const worker_reg& request) {
  if (request.version != version()) {
    return concat("it runs Troupe ", quote(request.version), " and the scheduler ", version());
  }
  if (!request.job_digest.empty() && request.job_digest != job_digest_) {
    return concat("it belongs to another job: its digest is ", quote(request.job_digest),
                  " and the scheduler's ", quote(job_digest_));
  }
  if (!request.group.empty()) return "this scheduler has no group " + quote(request.group);
  if (request.member.role != worker_role) {
    return "this job has no place for the role " + quote(request.member.role);
  }
  if (contains(request.member.id)) return "a member with its id has already registered";
  if (!rows_.empty()) return "the job already has its " + counted(expected_workers_, "worker");
  present_.emplace(request.member.id, Entry{request.member});
  return std::nullopt;
}

void Roster::remove(MemberId member) { present_.erase(member); }

std::vector<MemberId> Roster::members() const {
  std::vector<MemberId> ids;
  ids.reserve(present_.size());
  for (const auto& entry : present_) ids.push_back(entry.first);
  std::ranges::sort(ids);
  return ids;
}

void Roster::assign_ranks(Instant now) {
  std::vector<Member> members;
  members.reserve(present_.size());
  for (const auto& entry : present_) members.push_back(entry.second.member);
  rows_ = plan::assign_ranks(std::move(members));
  for (const RankedMember& row : rows_) present_.at(row.member.id).rank = plan::trainer_rank(row);
  renew_all(now);
}

void Roster::renew(MemberId member, Instant now) {
  if (const auto entry = present_.find(member); entry != present_.end()) entry->second.heard = now;
}

void Roster::renew_all(Instant now) {
  for (auto& entry : present_) entry.second.heard = now;
}

std::optional<MemberId> Roster::silent_since(Instant cutoff) const {
  for (const RankedMember& row : rows_) {
    const auto entry = present_.find(row.member.id);
    if (entry != present_.end() && entry->second.heard < cutoff) return row.member.id;
  }
  return std::nullopt;
}

}  // namespace troupe::control

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/control/actions.hpp"
#include "runtime/job/job.hpp"

namespace troupe::control {

/// Who belongs to a job, who of those has a rank, and who is still alive.
class Roster {
 public:
  struct Entry {
    Member member;
    bool is_staffed = false;  ///< a supervisor started it, and would replace it
    bool is_ready = false;
    std::optional<int> rank;  ///< in the last generation that had ranks
    Instant heard;
    Activity activity;
  };

  struct Headcount {
    std::int64_t all = 0;
    std::int64_t ready = 0;
    std::int64_t volunteers = 0;  ///< that no supervisor started
  };

  /// `job` must outlive it.
  Roster(const job::Job& job, std::string job_digest)
      : job_(job), job_digest_(std::move(job_digest)) {}

  /// Why this process can be no member of this job, if it cannot.
  std::optional<std::string> objection_to(const worker_reg& request) const;
  void add(const worker_reg& request, Instant now);
  void remove(MemberId member);
  void mark_ready(MemberId member);
  void mark_leaving(const worker_leaving& request) { leavers_[request.member] = request; }

  /// Null if it is no member.
  const Entry* find(MemberId member) const;
  const std::map<MemberId, Entry>& entries() const { return entries_; }
  /// The members that have asked to leave, and why.
  const std::map<MemberId, worker_leaving>& leavers() const { return leavers_; }
  Headcount headcount_of(const std::string& role) const;
  Headcount workers() const { return headcount_of(worker_role); }
  /// The ranks of its launcher that have no member, if any member has a launcher.
  std::set<int> missing_launcher_ranks() const;

  /// Gives these members their ranks, in order. The others become spares.
  void seat(const std::vector<Member>& workers);
  /// By rank, including those that have left since.
  const std::vector<RankedMember>& rows() const { return rows_; }
  RankedMember row_of(MemberId member) const;
  /// In the order of the rank table.
  std::vector<Member> spares() const;
  /// The members of the roles that do not train, as far as they are ready, by role and rank.
  std::vector<RankedMember> helper_rows() const;
  /// Those, and then the spares.
  std::vector<RankedMember> others() const;

  void renew(const heartbeat& beat, Instant now);
  void renew_all(Instant now);
  std::vector<MemberId> silent_for(Seconds duration, Instant now) const;

 private:
  const job::Job& job_;

  std::string job_digest_;
  std::map<MemberId, Entry> entries_;
  std::map<MemberId, worker_leaving> leavers_;
  std::set<MemberId> spares_;
  std::vector<RankedMember> rows_;
  std::set<MemberId> ready_helpers_;
  std::map<int, MemberId> launcher_ranks_;
  std::map<std::string, Headcount> headcounts_;
};

}  // namespace troupe::control

#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/job/sections/cluster.hpp"
#include "runtime/scheduler/actions.hpp"

namespace troupe::scheduler {

/// Who belongs to a job, who of those has a rank, and who is still alive.
class Membership {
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

  /// `cluster` must outlive it.
  Membership(const job::Cluster& cluster, std::string job_digest)
      : cluster_(cluster), job_digest_(std::move(job_digest)) {}

  /// Why this process can be no member of this job, if it cannot.
  std::optional<std::string> objection_to(const worker_reg& request) const;
  void add(const worker_reg& request, Instant now);
  void remove(MemberId member);
  void mark_ready(const worker_ready& ready);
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

  /// Tells each member with a rank its place, and which samplers it can reach.
  void announce_places(Generation generation, Actions& actions) const;
  void reach_barrier(MemberId member);
  /// Lets each role go on of which all have reached the barrier.
  void pass_barriers(Generation generation, Actions& actions);
  void void_barriers() { at_barrier_.clear(); }

  void renew(const heartbeat& beat, Instant now);
  void renew_all(Instant now);
  std::vector<MemberId> silent_for(Seconds duration, Instant now) const;

 private:
  const job::Cluster& cluster_;

  std::string job_digest_;
  std::map<MemberId, Entry> entries_;
  std::map<MemberId, worker_leaving> leavers_;
  std::set<MemberId> spares_;
  std::vector<RankedMember> rows_;
  std::set<MemberId> ready_helpers_;
  std::map<int, MemberId> launcher_ranks_;
  std::map<std::string, Headcount> headcounts_;
  std::map<std::string, std::set<MemberId>> at_barrier_;  ///< by role
};

}  // namespace troupe::scheduler

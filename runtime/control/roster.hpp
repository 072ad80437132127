#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/control/actions.hpp"

namespace troupe::control {

/// Who belongs to a job, with which rank, and who is still alive.
class Roster {
 public:
  Roster(int expected_workers, std::string job_digest);

  /// Admits a member, or says why not.
  std::optional<std::string> admit(const worker_reg& request);
  void remove(MemberId member);
  bool contains(MemberId member) const { return present_.contains(member); }
  int size() const { return static_cast<int>(present_.size()); }
  int missing() const { return expected_workers_ - size(); }
  /// Those still present, in the order of their ids.
  std::vector<MemberId> members() const;

  /// Closes the roster, gives out the ranks and starts the leases.
  void assign_ranks(Instant now);
  /// By rank, including those that have left. Empty until ranks are assigned.
  const std::vector<RankedMember>& rows() const { return rows_; }
  const RankedMember& row_of(MemberId member) const { return rows_[present_.at(member).rank]; }

  void renew(MemberId member, Instant now);
  void renew_all(Instant now);
  /// The lowest-ranked member that has been silent since before `cutoff`.
  std::optional<MemberId> silent_since(Instant cutoff) const;

 private:
  struct Entry {
    Member member;
    int rank = 0;
    Instant heard;
  };

  int expected_workers_;
  std::string job_digest_;
  std::unordered_map<MemberId, Entry> present_;
  std::vector<RankedMember> rows_;
};

}  // namespace troupe::control

#pragma once

#include "runtime/scheduler/history.hpp"
#include "runtime/scheduler/membership.hpp"
#include "runtime/scheduler/recovery_plan.hpp"

namespace troupe::scheduler {

/// Generations of the trainers that keep their state in tables.
///
/// 1. Workers hold nothing that the job cannot do without. While all servers last, it goes on from
///    its history, and the steps that nobody has reported are dealt out again.
/// 2. Once a server has gone, all of them go back to a checkpoint, which rank 0 loads.
/// 3. The one worker of `hogwild` is its own server. Those of `device_cache` hold rows for a whole
///    pass, but write them back when the user's code throws.
class TableRecovery {
 public:
  /// `identity` is that of the scheduler's process. All else must outlive this.
  TableRecovery(const job::Job& job, const Membership& membership, History& history,
                Member identity)
      : job_(job), membership_(membership), history_(history), identity_(std::move(identity)) {}

  void set_live(bool are_live) { tables_are_live_ = are_live; }
  void note_user_error() { user_code_threw_ = true; }

  /// None unless the servers hold the state, even without these members.
  std::optional<LiveState> live_state(const RecoveryPlanner& recovery, const Journal& journal,
                                      const std::set<MemberId>& without);
  void seat(std::vector<Seat>& seats, const std::optional<LiveState>& live);
  /// Throws `InputError` if a server is out of some worker's reach.
  TablesPlan plan() const;
  /// Whether a change of members has to be saved first.
  bool would_lose_tables() const;

 private:
  const job::Job& job_;
  const Membership& membership_;
  History& history_;
  const Member identity_;
  /// Whether the servers hold the state of the history. A new scheduler learns it from its workers.
  std::optional<bool> tables_are_live_;
  Generation loaded_in_ = 0;  ///< the last that began with a checkpoint
  bool user_code_threw_ = false;
};

}  // namespace troupe::scheduler

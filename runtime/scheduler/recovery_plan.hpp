#pragma once

// The heart of recovery: from what the frozen members say they hold, which step the job goes on
// from and who sits where.
//
// 1. State is trusted only if the journal's generation made it, or carried it over. So a member
//    that was ever left out of a generation counts as empty, whatever it holds.
// 2. Whoever passed a vote knew that every rank had its finished gradients. So the job goes on from
//    the furthest trusted step, and holders that are one behind, in that vote, roll forward.
// 3. If some stage or shard then has no holder, no state in memory is of any use.
// 4. With a partition, it takes every part that one generation dealt, or parity in its place.

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "messages/journal.hpp"
#include "messages/protocol.hpp"
#include "runtime/scheduler/lone_replicas.hpp"
#include "runtime/scheduler/parts.hpp"

namespace troupe::scheduler {

/// A whole model's state, in the memory of the members.
struct LiveState {
  Step step = 0;
  Vote vote;                      ///< that of `step`
  std::vector<StepReport> steps;  ///< the last up to `step`, as far back as any holder has them
  std::set<MemberId> holders;
  std::optional<HeldParts> parts;     ///< with a partition; it then says who the holders are
  std::vector<LoneReplica> replicas;  ///< the same, if they step alone; the slowest first
};

struct Seat {
  Member member;
  Origin origin = Origin::peer;
  int gpu = -1;       ///< the one that it has opened, if any
  Step own_step = 0;  ///< of a replica that steps alone
  Vote own_vote;
};

/// The members' answers to one generation's freeze.
class RecoveryPlanner {
 public:
  void ask(const Member& member) { asked_[member.id] = member; }
  /// Ignores a report that was not asked for.
  void record(const state_report& report);
  void remove(MemberId member);

  /// Those that have yet to answer.
  const std::map<MemberId, Member>& asked() const { return asked_; }
  std::int64_t answered() const { return std::ssize(answers_); }

  /// None if there is no whole model. `mesh` matters only for the shape of a replica.
  std::optional<LiveState> live_state(const Journal& journal, const Mesh& mesh,
                                      const std::set<MemberId>& without = {}) const;

  /// The same, for replicas that step alone.
  std::optional<LiveState> lone_state(const Journal& journal, const Mesh& mesh,
                                      const std::set<MemberId>& without = {}) const;

  /// Why a partition's parts are of no use, if members hold some.
  std::optional<std::string> gap_in_parts(const Journal& journal) const;

  /// Whether any member has worked in the journal's generation, or carried its state into it.
  bool has_member_of(const Journal& journal) const;
  /// What those members have told of, in no order, unless it is of a generation before `first`.
  std::vector<StepReport> reported_steps(const Journal& journal, Generation first) const;

  /// By rank. Holders keep their stage and shard, and come before all others. With no holders this
  /// is the order of the rank table, and the first replica reads a checkpoint. Holders of parts
  /// keep their ranks too if the mesh is the same, so that their ranges can stay where they are.
  std::vector<Seat> seat(const Mesh& mesh, const std::optional<LiveState>& live) const;

 private:
  struct Reply {
    Member member;
    state_report report;
  };

  std::vector<const state_report*> trusted(const Journal& journal,
                                           const std::set<MemberId>& without) const;
  /// All that are at the furthest step or can roll forward, whether or not that is the whole state.
  LiveState furthest(const Journal& journal, const std::set<MemberId>& without) const;
  /// By the generation that dealt them.
  std::map<Generation, HeldParts> parts_of(const std::set<MemberId>& holders) const;

  std::map<MemberId, Member> asked_;
  std::map<MemberId, Reply> answers_;
};

}  // namespace troupe::scheduler

#pragma once

#include "runtime/job/facts.hpp"
#include "runtime/scheduler/membership.hpp"
#include "runtime/scheduler/memory.hpp"

namespace troupe::scheduler {

inline constexpr const char* not_needed = "the job has all the workers that it wants";

/// How many processes the job wants, which it can take in, and which it still waits for.
class Capacity {
 public:
  /// `journal` is the last scheduler's. All else that is referred to must outlive this.
  Capacity(const job::Job& job, const job::Facts& facts, const Membership& membership,
           const Journal& journal);

  /// The workers that it aims for, without spares and with them.
  std::int64_t wanted() const { return wanted_; }
  std::int64_t with_spares() const { return wanted_ + job_.cluster.spares; }
  void aim_for(std::int64_t workers) { wanted_ = std::max(fewest_workers_, workers); }
  /// Why it cannot have so many, if it cannot.
  std::optional<std::string> obstacle_to(std::int64_t workers, const Member& newcomer = {}) const;
  /// The answer that turns a process away. If there is none, the job grows to take it in.
  std::optional<WorkerMessage> make_room_for(const worker_reg& request, Generation generation);

  /// A run starts with all its workers, and once it is under way goes on with one replica.
  bool is_under_way() const { return is_under_way_; }
  void get_under_way(const Journal& journal);
  /// From then on it neither grows nor shrinks to a size at which the state would not fit.
  void note_memory(const WorkerPlan& plan, const MemoryLimit& limit);
  bool has_quorum(std::int64_t workers) const;
  std::int64_t quorum() const { return is_under_way_ ? fewest_workers_ : wanted_; }
  /// "2 more workers (ranks 1, 3 of the launcher)". So many have yet to answer a freeze.
  std::string describe_missing(std::int64_t halting) const;

  /// The last scheduler's workers that are still expected.
  std::map<MemberId, Member>& returning() { return returning_; }
  /// Who has become ready, been lost or left, since the last staffing.
  events::Staffing& news() { return staffing_; }
  enum class Outlook { trains_on, stops, ends };
  /// What to tell whoever starts the processes, if anything has changed.
  std::optional<events::Staffing> take_staffing(Outlook outlook, bool has_had_a_lease);

 private:
  /// Of the roles that do not train, those that it cannot begin or go on without.
  Headcounts missing_helpers() const;
  bool lacks_gpus_for_stages() const;

  const job::Job& job_;
  const job::Facts& facts_;
  const Membership& membership_;
  std::int64_t fewest_workers_;
  std::int64_t wanted_;
  WorkerPlan plan_;
  MemoryLimit memory_;
  bool is_under_way_ = false;
  bool on_gpus_ = false;
  std::map<MemberId, Member> returning_;
  events::Staffing staffing_;
};

}  // namespace troupe::scheduler

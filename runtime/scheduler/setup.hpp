#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/scheduler/actions.hpp"
#include "runtime/scheduler/layout.hpp"
#include "runtime/scheduler/recovery_plan.hpp"
#include "runtime/scheduler/store.hpp"

namespace troupe::scheduler {

/// What a generation was decided to be.
struct Decision {
  Generation generation = 0;
  std::vector<Seat> seats;
  Layout layout;
  Step step = 0;           ///< that it starts from
  Vote vote;               ///< that of `step`, if it goes on from memory
  std::string checkpoint;  ///< if it does not, and there is one
  bool from_memory = false;
  TablesPlan tables;
  Redeal redeal;

  const Mesh& mesh() const { return layout.plans.front().mesh; }
};

/// A member's stage actor exists.
struct StageSpawned {
  Generation generation = 0;
  std::int32_t rank = 0;
};

/// Takes a generation's workers through set-up, all of them through each part before any begins the
/// next. So no rank takes a step until every rank's state is whole.
class Setup {
 public:
  /// `actions` and all that is referred to must outlive it.
  Setup(const job::Job& job, const job::Facts& facts, const Decision& decision, Actions& actions,
        Instant now);

  void on(const StageSpawned& spawned, Instant now);
  void on(const task_done& report, Instant now);
  void on(const comm_id_created& created, Instant now);
  void on(const store_set& request, Instant /*now*/) { store_.set(request, actions_); }
  void on(const store_get& request, Instant /*now*/) {
    store_.get(request, member_at(request.rank), actions_);
  }

  bool is_complete() const { return part_ == Part::complete; }
  /// When the part that it is in began.
  Instant since() const { return since_; }
  void postpone(Instant::duration pause) { since_ += pause; }
  /// "workers 1, 3 to connect to the others".
  std::string awaited() const;

 private:
  enum class Part { spawning, loading, creating_ids, connecting, copying, complete };

  void load();
  void create_comm_ids();
  void connect();
  void sync_weights();

  void await_all(Part part);
  /// Whether that was the last rank that the part waited for.
  bool arrive(int rank, Instant now);
  int workers() const { return static_cast<int>(decision_.seats.size()); }
  MemberId member_at(int rank) const { return decision_.seats.at(rank).member.id; }
  std::vector<GroupPlan> groups_of(int rank) const;

  const job::Job& job_;
  const Decision& decision_;
  const Generation generation_;
  Actions& actions_;
  Part part_ = Part::spawning;
  Instant since_;
  std::multiset<int> awaited_;
  std::map<std::int64_t, std::string> comm_ids_;
  Store store_;
};

}  // namespace troupe::scheduler

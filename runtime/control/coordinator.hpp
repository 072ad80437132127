#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <variant>

#include "runtime/control/actions.hpp"
#include "runtime/control/layout.hpp"
#include "runtime/control/progress.hpp"
#include "runtime/control/roster.hpp"
#include "runtime/control/store.hpp"

namespace troupe::control {

/// A member's stage actor exists.
struct StageSpawned {
  Generation generation = 0;
  MemberId member = 0;
};

/// A member's process has ended, or its connection has.
struct MemberDown {
  MemberId member = 0;
};

/// Time has passed. One is due every `Coordinator::tick_period`.
struct Tick {};

using Input = std::variant<worker_reg, heartbeat, StageSpawned, task_done, comm_id_created,
                           store_set, store_get, one_step_done, evaluation_done, notice,
                           member_failed, stop_request, MemberDown, Tick>;

/// All of the scheduler's decisions. It owns no clock, socket or thread: it takes an input and the
/// time, and answers with actions.
class Coordinator {
 public:
  Coordinator(job::Job job, engine::JobFacts facts, Instant now);
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  Actions handle(const Input& input, Instant now);

  Seconds tick_period() const;
  bool has_member(MemberId member) const { return roster_.contains(member); }
  ranks rank_table() const { return {generation_, roster_.rows()}; }

 private:
  enum class Phase {
    registering,
    spawning_stages,
    loading,
    creating_comm_ids,
    connecting,
    syncing_weights,
    training,
    saving,
    leaving,
    gone,
  };

  void on(const worker_reg& request);
  void on(const heartbeat& beat);
  void on(const StageSpawned& spawned);
  void on(const task_done& report);
  void on(const comm_id_created& created);
  void on(const store_set& request);
  void on(const store_get& request);
  void on(const one_step_done& report);
  void on(const evaluation_done& report);
  void on(const notice& note);
  void on(const member_failed& failure);
  void on(const stop_request& request);
  void on(const MemberDown& down);
  void on(const Tick& tick);

  void open_generation();
  void introduce_stages();
  void load();
  void create_comm_ids();
  void connect();
  void sync_weights();
  void train();
  void save_if_complete();
  void lose(MemberId member, const std::string& cause);
  void end(ExitStatus status, const std::string& reason);
  void quit();

  void enter(Phase phase);
  /// Enters a phase that lasts until the first `ranks` ranks have arrived.
  void enter_and_await(Phase phase, int ranks);
  /// Whether that was the last rank that the phase waited for.
  bool arrive(int rank);
  std::string overdue() const;
  int workers() const { return static_cast<int>(roster_.rows().size()); }
  MemberId member_at(int rank) const { return roster_.rows().at(rank).member.id; }
  std::vector<GroupPlan> groups_of(int rank) const;

  const job::Job job_;
  const engine::JobFacts facts_;
  const plan::Timeline timeline_;
  Roster roster_;
  Phase phase_ = Phase::registering;
  Instant now_;
  Instant phase_start_;
  Instant last_tick_;
  Actions actions_;

  Generation generation_ = 0;
  Layout layout_;
  std::multiset<int> awaited_;
  std::map<std::int64_t, std::string> comm_ids_;
  Store store_;
  std::optional<Progress> progress_;
  /// A failure that is held back for a moment, as another member may yet tell its first cause.
  std::optional<std::pair<Instant, std::string>> held_failure_;
  int ranks_with_job_fault_ = 0;
};

}  // namespace troupe::control

#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "runtime/scheduler/capacity.hpp"
#include "runtime/scheduler/incidents.hpp"
#include "runtime/scheduler/membership.hpp"
#include "runtime/scheduler/progress.hpp"
#include "runtime/scheduler/setup.hpp"
#include "runtime/scheduler/table_recovery.hpp"

namespace troupe::scheduler {

/// A member's process has ended, or its connection has.
struct MemberDown {
  MemberId member = 0;
};

/// Time has passed. One is due at once, and then every `Coordinator::tick_period`.
struct Tick {};

/// A user's command, which gets one `Answer`.
template <class Request>
struct Command {
  RequestId id = 0;
  Request request;
};

using Input = std::variant<worker_reg, worker_ready, heartbeat, worker_leaving, barrier_reached,
                           MemberDown, state_report, checkpoint_found, journal_synced, StageSpawned,
                           task_done, comm_id_created, store_set, store_get, one_step_done,
                           observed, evaluation_done, history_written, checkpoint_done,
                           checkpoint_published, Command<checkpoint_request>,
                           Command<scale_request>, notice, member_failed, stop_request, Tick>;

/// All of the scheduler's decisions. It owns no clock, socket or thread: it takes an input and the
/// time, and answers with actions.
///
/// Every generation goes through the phases below, the first too. A failure in any of them begins
/// the next generation. Its parts are in coordinator_members.cpp, for who belongs to the job;
/// coordinator_generations.cpp, for those phases; and coordinator_status.cpp.
class Coordinator {
 public:
  /// `identity` is that of the scheduler's process.
  Coordinator(job::Job job, job::Facts facts, const events::Past& past, Instant now,
              Member identity = {});
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  Actions handle(const Input& input, Instant now);

  Seconds tick_period() const;
  ranks rank_table() const;
  job_status status(Instant now) const;

 private:
  enum class Phase {
    gathering,  ///< members freeze and report, until there are enough of them
    finding_checkpoint,
    journaling,
    setting_up,
    training,
    leaving,
    gone,
  };

  /// An end that waits for the last step to be saved.
  struct Stop {
    Instant since;
    ExitStatus status;
    std::string reason;
    bool has_given_up = false;  ///< no further step can be taken
  };

  // Members.
  void on(const worker_reg& request);
  void on(const worker_ready& ready);
  void on(const heartbeat& beat);
  void on(const worker_leaving& request);
  void on(const barrier_reached& arrival);
  void on(const MemberDown& down);
  void on(const member_failed& failure);
  void on(const Command<scale_request>& command);

  /// Takes members out against their will, tells them `farewell`, and recovers if need be.
  void lose(const std::vector<MemberId>& members, const std::string& cause,
            const WorkerMessage& farewell);
  void release(MemberId member, ExitStatus status, const std::string& reason);
  void release_leavers();
  void release_surplus();
  void remove(MemberId member, const WorkerMessage& farewell);
  /// It cannot load the job, or has other data.
  void reject(MemberId member, ExitStatus status, const std::string& cause);
  /// Than the workers that are ready.
  bool is_on_another_host(const Member& member) const;
  bool is_newcomer(MemberId member) const;
  void announce_places();

  void check_leases();
  void report_staffing();

  // Generations.
  void regroup();
  void ask_for_state(const Member& member);
  void on(const state_report& report) { recovery_.record(report); }
  std::optional<LiveState> live_state(const std::set<MemberId>& without = {});
  void decide_if_gathered();
  Mesh choose_mesh(std::optional<LiveState>& live) const;
  void decide(std::optional<LiveState> live);
  void on(const checkpoint_found& found);
  void write_journal();
  void on(const journal_synced& receipt);
  void steer();
  Progress::Aim aim() const;
  bool cuts_round_short() const;
  bool would_lose_parts(int replicas) const;
  void note_headway();
  void settle();

  // Time, commands and the end.
  void on(const Tick& tick);
  void check_deadlines();
  void give_up_gathering();
  void check_for_stall();
  void on(const notice& note) { actions_.push_back(Publish{events::Notice{note.text}}); }
  void on(const observed& news) {
    actions_.push_back(Publish{events::Observed{news.rank, news.readings}});
  }
  void on(const checkpoint_done& report) { saver_.on(report, now_); }
  void on(const checkpoint_published& receipt) { saver_.on(receipt, now_); }
  void on(const Command<checkpoint_request>& command);
  void on(const stop_request& request);
  void fail(const std::string& cause, Incidents::Kind kind = Incidents::Kind::loss);
  /// The survivors get one generation in which to save what they have, and then the job fails.
  void give_up(const std::string& reason, ExitStatus status = ExitStatus::failed);
  bool has_given_up() const { return stop_ && stop_->has_given_up; }
  void end(ExitStatus status, const std::string& reason);
  void enter(Phase phase);

  std::string describe_phase() const;
  std::string describe_missing() const {
    return capacity_.describe_missing(std::ssize(recovery_.asked()));
  }
  std::vector<Activity> activities() const;

  job::Job job_;
  const job::Facts facts_;

  Actions actions_;
  History history_;
  Saver saver_;
  const worker_admitted admission_;
  Instant now_;
  Instant last_tick_;
  Instant start_;

  Journal journal_;  ///< less the members that have gone since
  Membership membership_;
  Capacity capacity_;
  bool others_changed_ = false;

  Generation generation_;
  Phase phase_ = Phase::gathering;
  Instant phase_start_;
  TableRecovery tables_;
  RecoveryPlanner recovery_;
  Decision decision_;
  std::optional<Setup> setup_;
  std::optional<Progress> progress_;

  Incidents incidents_;
  Step furthest_step_;
  /// A failure that is held back for a moment, as another member may yet tell its first cause.
  std::optional<std::pair<Instant, member_failed>> held_failure_;
  int ranks_with_job_fault_ = 0;
  std::optional<Instant> reported_wait_;  ///< when the last that was reported began
  std::optional<Stop> stop_;
  std::optional<Step> last_granted_;  ///< by earlier generations; unknown after a restart
};

}  // namespace troupe::scheduler

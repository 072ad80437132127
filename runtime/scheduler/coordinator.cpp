// The coordinator's inputs, its deadlines and its end.

#include "runtime/scheduler/coordinator.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::scheduler {
namespace {

constexpr Seconds wait_for_first_cause{1};
constexpr Seconds time_to_leave{2};
constexpr Seconds long_wait{5};
constexpr Seconds long_start{30};

/// These are true, or say what is true of a member, whichever generation they come from.
template <class Message>
constexpr bool is_timeless =
    std::is_same_v<Message, checkpoint_found> || std::is_same_v<Message, checkpoint_published> ||
    std::is_same_v<Message, member_failed>;

/// What workers hold of a job with any other key is of no use: they must load this one.
Journal journal_for(const std::string& job, Journal journal) {
  const std::string job_hash = concat(std::hex, plan::hash_of(job));
  if (std::exchange(journal.job_hash, job_hash) != job_hash) journal.members.clear();
  return journal;
}

}  // namespace

Coordinator::Coordinator(job::Job job, job::Facts facts, const events::Past& past, Instant now,
                         Member identity)
    : job_(std::move(job)),
      facts_(std::move(facts)),

      history_(job_, job::timeline_of(job_, facts_), past, actions_),
      saver_(job_.checkpoint, past.best_step, actions_, now),
      admission_{job::to_toml(job_), job::digest_of(job_), history_.timeline().last_step,
                 job_.cluster.lease, job_.cluster.timeout, job_.checkpoint.grace,
                 facts_.data,        job_.cluster.ports},
      now_(now),
      last_tick_(now),
      start_(now),
      journal_(journal_for(admission_.job, past.journal)),
      membership_(job_.cluster, admission_.job_digest),
      capacity_(job_, facts_, membership_, journal_),
      generation_(journal_.generation + 1),
      phase_start_(now),
      tables_(job_, membership_, history_, std::move(identity)),
      incidents_(job_.cluster.max_restarts),
      furthest_step_(past.step) {
  if (past.was_restarted && journal_.generation > 0) {
    incidents_.begin_outage(scheduler_restart, now);
    // The last one had gone back to a checkpoint, and took no step that would have told of it.
    if (journal_.generation > 1 && past.step == journal_.step &&
        std::ranges::none_of(past.journal.members, &Journal::Entry::carries_state)) {
      incidents_.note_going_back();
    }
  }

  // Layer times are measured anew on each start, and would move a pipeline's cuts.
  if (!journal_.members.empty() && job_.cluster.stages > 1) job_.cluster.net_map = journal_.net_map;
}

Actions Coordinator::handle(const Input& input, Instant now) {
  now_ = now;
  std::visit(
      [this]<class Message>(const Message& message) {
        if constexpr (requires { message.generation; }) {
          if (phase_ >= Phase::leaving) return;
          if (!is_timeless<Message> && message.generation != generation_) return;
        }
        if constexpr (requires { setup_->on(message, now_); }) {
          setup_.value().on(message, now_);
        } else if constexpr (requires { progress_->on(message, now_); }) {
          progress_.value().on(message, now_);
        } else {
          on(message);
        }
      },
      input);
  steer();
  report_staffing();
  return std::exchange(actions_, {});
}

Seconds Coordinator::tick_period() const { return Seconds(std::min(job_.cluster.lease / 4, 0.5)); }

ranks Coordinator::rank_table() const {
  ranks table{journal_.generation, membership_.rows()};
  if (!table.rows.empty())
    std::ranges::move(membership_.helper_rows(), std::back_inserter(table.rows));
  return table;
}

void Coordinator::on(const Tick& /*tick*/) {
  // After a pause of its own, the scheduler cannot tell who else was silent or slow.
  if (const auto gap = now_ - std::exchange(last_tick_, now_); gap > 2 * tick_period()) {
    membership_.renew_all(now_);
    phase_start_ += gap;
    start_ += gap;
    if (setup_) setup_->postpone(gap);
    if (progress_) progress_->postpone(gap);
  }
  if (phase_ < Phase::leaving) check_leases();
  check_deadlines();
}

void Coordinator::check_deadlines() {
  const Seconds timeout(job_.cluster.timeout);
  if (phase_ >= Phase::leaving) {
    if (phase_ == Phase::leaving && now_ - phase_start_ > time_to_leave) enter(Phase::gone);
  } else if (stop_ && now_ - stop_->since > Seconds(job_.checkpoint.grace)) {
    end(stop_->status, concat(stop_->reason, ", and that step could not be saved within ",
                              job_.checkpoint.grace, " s (checkpoint.grace)"));
  } else if (held_failure_ && now_ - held_failure_->first > wait_for_first_cause) {
    const member_failed failure = held_failure_->second;
    if (failure.fault != Fault::peer) return end(ExitStatus::failed, failure.cause);
    // No member's loss explains it, so nothing else would name the cause.
    actions_.push_back(Publish{events::Notice{failure.cause}});
    fail(failure.cause);
  } else if (phase_ == Phase::gathering && now_ - phase_start_ > timeout) {
    give_up_gathering();
  } else if (phase_ == Phase::setting_up && now_ - setup_->since() > timeout) {
    fail(concat("waited ", timeout.count(), " s (cluster.timeout) for ", setup_->awaited()));
  } else if (phase_ == Phase::gathering) {
    // A supervisor's own processes are on their way; those of a user or a launcher may not be,
    // and a firewall may stop those on other hosts.
    const bool is_worth_saying = capacity_.is_under_way() || membership_.workers().volunteers > 0 ||
                                 (!job_.cluster.hosts.empty() && now_ - phase_start_ > long_start);
    if (is_worth_saying && now_ - phase_start_ > long_wait && reported_wait_ != phase_start_) {
      reported_wait_ = phase_start_;
      on(notice{generation_, "waiting for " + describe_missing()});
    }
  } else if (phase_ == Phase::training) {
    check_for_stall();
  }
}

void Coordinator::give_up_gathering() {
  const std::string timeout = concat(job_.cluster.timeout, " s (cluster.timeout)");
  std::vector<MemberId> stuck;
  for (const auto& entry : recovery_.asked()) stuck.push_back(entry.first);
  if (!stuck.empty()) {
    phase_start_ = now_;
    const std::string cause = "its device did not come to a halt within " + timeout;
    return lose(stuck, cause, stop_train{generation_, ExitStatus::failed, cause});
  }
  end(ExitStatus::failed, concat("gave up after ", timeout, " with ", membership_.workers().all,
                                 " of ", counted(capacity_.quorum(), "worker"),
                                 " registered, waiting for ", describe_missing()));
}

void Coordinator::on(const Command<checkpoint_request>& command) {
  saver_.request(command.id, history_.step());
  if (phase_ >= Phase::leaving) saver_.close("the job has ended");
}

void Coordinator::on(const stop_request& request) {
  if (phase_ >= Phase::leaving) return;
  if (request.status != ExitStatus::stopped) return end(request.status, request.reason);
  if (!stop_) stop_ = {now_, request.status, request.reason};
}

void Coordinator::fail(const std::string& cause, Incidents::Kind kind) {
  const auto reason = incidents_.count(kind, cause, now_);
  if (!reason) return regroup();
  stop_ ? end(stop_->status, stop_->reason) : give_up(*reason);
}

void Coordinator::give_up(const std::string& reason, ExitStatus status) {
  if (has_given_up()) return end(stop_->status, stop_->reason);
  stop_ = {now_, status, reason, true};
  regroup();
}

void Coordinator::end(ExitStatus status, const std::string& reason) {
  enter(Phase::leaving);
  saver_.close("the job ended first");
  actions_.push_back(Publish{events::Ended{status, history_.step(), reason}});
  report_staffing();
  for (const auto& entry : membership_.entries()) {
    actions_.push_back(ToWorker{entry.first, stop_train{generation_, status, reason}});
  }
}

void Coordinator::enter(Phase phase) {
  phase_ = phase;
  phase_start_ = now_;
  if (phase == Phase::gone) actions_.push_back(Quit{});
}

}  // namespace troupe::scheduler

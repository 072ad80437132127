// Who belongs to the job: members that join, leave, fail or are lost, and how many it wants.

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/plan/ranks.hpp"
#include "runtime/scheduler/coordinator.hpp"

namespace troupe::scheduler {

void Coordinator::on(const worker_reg& request) {
  const Member& member = request.member;
  if (const auto objection = membership_.objection_to(request)) {
    actions_.push_back(ToSender{worker_refused{*objection}});
    if (phase_ >= Phase::leaving) return;
    return on(notice{generation_, concat("refused pid ", member.pid, " on ", printable(member.host),
                                         ": ", *objection)});
  }
  if (membership_.find(member.id) && phase_ < Phase::leaving) {
    lose({member.id}, "it had to connect again", worker_dropped{});
  }
  if (phase_ >= Phase::leaving) {
    return actions_.push_back(
        ToSender{stop_train{generation_, ExitStatus::done, "the job has ended"}});
  }
  if (const auto refusal = capacity_.make_room_for(request, generation_)) {
    return actions_.push_back(ToSender{*refusal});
  }
  membership_.add(request, now_);
  actions_.push_back(Admit{member.id});
  actions_.push_back(ToWorker{member.id, admission_});
}

void Coordinator::on(const worker_ready& ready) {
  const Membership::Entry* entry = membership_.find(ready.member);
  if (!entry || entry->is_ready || phase_ >= Phase::leaving) return;
  if (const auto [own, theirs] = std::ranges::mismatch(facts_.data, ready.data);
      reads_data(entry->member.role) && (own != facts_.data.end() || theirs != ready.data.end())) {
    return reject(
        ready.member, ExitStatus::bad_input,
        concat(facts_.script ? "its script, model or data" : "its data",
               " differs from the scheduler's: it has ",
               theirs == ready.data.end() ? "no more files" : printable(*theirs),
               ", and the scheduler ", own == facts_.data.end() ? "no more files" : *own,
               facts_.script ? "; each worker must make the same, so seed what is random" : ""));
  }
  if (job_.cluster.transport == job::Transport::shm && is_on_another_host(entry->member)) {
    return reject(ready.member, ExitStatus::bad_input,
                  "cluster.transport = \"shm\" cannot join hosts; \"auto\" uses it within each");
  }
  membership_.mark_ready(ready);
  capacity_.news().ready.push_back(entry->member);
  others_changed_ = true;
  if (capacity_.returning().erase(ready.member) > 0) {
    capacity_.get_under_way(journal_);
    incidents_.begin_outage(scheduler_restart, phase_start_);
  }
  if (entry->member.role != worker_role) return announce_places();
  if (phase_ == Phase::gathering) ask_for_state(entry->member);
}

void Coordinator::reject(MemberId member, ExitStatus status, const std::string& cause) {
  const Membership::Entry entry = *membership_.find(member);
  const std::string reason =
      concat("refused pid ", entry.member.pid, " on ", printable(entry.member.host), ": ", cause);
  // Its supervisor would only start another like it, and the job needs them all to begin.
  if (entry.is_staffed && !capacity_.is_under_way()) return end(status, reason);
  on(notice{generation_, reason});
  remove(member, stop_train{generation_, status, "the scheduler refused it: " + cause});
}

bool Coordinator::is_on_another_host(const Member& member) const {
  for (const auto& [id, other] : membership_.entries()) {
    if (!other.is_ready || other.member.role != worker_role) continue;
    return member.role == worker_role && member.host_key() != other.member.host_key();
  }
  return false;
}

// It has yet to take a step, and the others hold all of the state without it.
bool Coordinator::is_newcomer(MemberId member) const {
  const std::optional<int> rank = membership_.find(member)->rank;
  return phase_ >= Phase::setting_up && rank && decision_.from_memory &&
         decision_.seats[*rank].origin == Origin::peer && history_.step() == decision_.step;
}

void Coordinator::announce_places() {
  if (phase_ == Phase::setting_up || phase_ == Phase::training)
    membership_.announce_places(generation_, actions_);
}

void Coordinator::on(const barrier_reached& arrival) {
  membership_.reach_barrier(arrival.member);
  membership_.pass_barriers(generation_, actions_);
}

void Coordinator::on(const heartbeat& beat) {
  if (!membership_.find(beat.member)) {
    return actions_.push_back(ToSender{worker_dropped{"the scheduler does not know it"}});
  }
  membership_.renew(beat, now_);
  actions_.push_back(ToWorker{beat.member, heartbeat{beat.member}});
}

void Coordinator::on(const worker_leaving& request) {
  const Membership::Entry* entry = membership_.find(request.member);
  if (!entry || phase_ >= Phase::leaving) return;
  // Until the gathering is over, any member may turn out to hold the last copy of a stage.
  const bool has_tables =
      entry->member.role == server_role && entry->is_ready && capacity_.is_under_way();
  if (entry->rank || has_tables ||
      (phase_ == Phase::gathering && entry->member.role == worker_role)) {
    membership_.mark_leaving(request);
  } else {
    release(request.member, ExitStatus::stopped, request.reason);
  }
}

void Coordinator::on(const MemberDown& down) {
  if (!membership_.find(down.member)) return;
  const worker_dropped farewell{"its connection closed"};
  if (phase_ >= Phase::leaving) return remove(down.member, farewell);
  lose({down.member}, farewell.reason, farewell);
}

void Coordinator::on(const member_failed& failure) {
  const Membership::Entry* entry = membership_.find(failure.member);
  if (!entry) return;
  const std::string reason =
      concat(plan::describe(membership_.row_of(failure.member)), " failed: ", failure.cause);
  const auto status = failure.fault == Fault::input ? ExitStatus::bad_input : ExitStatus::failed;
  if (failure.generation == 0 && !entry->is_ready)
    return reject(failure.member, status, failure.cause);
  if (failure.fault == Fault::fatal) {
    return lose({failure.member}, failure.cause, stop_train{generation_, status, failure.cause});
  }
  if (failure.generation != generation_) return;
  if ((failure.fault == Fault::input || failure.fault == Fault::own) &&
      is_newcomer(failure.member)) {
    // Its like would only fail in the same way, and hold the others up each time.
    capacity_.aim_for(capacity_.wanted() - 1);
    return lose({failure.member}, failure.cause, stop_train{generation_, status, failure.cause});
  }

  switch (failure.fault) {
    case Fault::input:
      return end(status, reason);
    case Fault::user:
      tables_.note_user_error();
      return give_up(failure.cause);
    case Fault::quit:
      return give_up(failure.cause, ExitStatus::stopped);
    case Fault::job:
      // Each rank reports the steps before it first, and those belong in the history.
      if (++ranks_with_job_fault_ == decision_.mesh().size() || !job_.train.is_in_lockstep())
        return end(status, failure.cause);
      if (ranks_with_job_fault_ == 1) held_failure_.emplace(now_, failure);
      return;
    case Fault::tables:
      tables_.set_live(false);
      return fail(failure.cause);
    case Fault::peer:
      if (!held_failure_)
        held_failure_.emplace(now_, member_failed{.fault = Fault::peer, .cause = reason});
      return;
    default:
      return fail(reason, Incidents::Kind::exception);
  }
}

void Coordinator::on(const Command<scale_request>& command) {
  const std::int64_t workers = command.request.workers;
  command_result result{ExitStatus::done, "the job now aims for " + counted(workers, "worker")};
  if (phase_ >= Phase::leaving || stop_) {
    result = {ExitStatus::failed, "the job is ending"};
  } else if (const auto obstacle = capacity_.obstacle_to(workers)) {
    result = {ExitStatus::bad_input, concat("cannot scale to ", workers, ": ", *obstacle)};
  } else {
    capacity_.aim_for(workers);
    if (phase_ >= Phase::setting_up) release_surplus();
  }
  actions_.push_back(Answer{command.id, result});
}

void Coordinator::check_leases() {
  const Seconds lease(job_.cluster.lease);
  if (!capacity_.returning().empty() && now_ - phase_start_ > lease) {
    // One that is still opening its data has nothing to wait for either: it has lost its state.
    for (const auto& [id, member] : std::exchange(capacity_.returning(), {})) {
      if (!membership_.find(id)) capacity_.news().lost.push_back(member);
    }
  }
  if (const auto silent = membership_.silent_for(lease, now_); !silent.empty()) {
    const worker_dropped farewell{
        concat("it was silent for ", lease.count(), " s (cluster.lease)")};
    lose(silent, farewell.reason, farewell);
  }
}

void Coordinator::lose(const std::vector<MemberId>& members, const std::string& cause,
                       const WorkerMessage& farewell) {
  std::string reason;
  for (const MemberId member : members) {
    const RankedMember row = membership_.row_of(member);
    const Membership::Entry& entry = *membership_.find(member);
    const bool had_rank = entry.rank || (entry.member.role == server_role && entry.is_ready &&
                                         capacity_.is_under_way());
    if (had_rank && reason.empty()) reason = concat(plan::describe(row), " was lost: ", cause);
    if (capacity_.is_under_way() || had_rank)
      actions_.push_back(Publish{events::MemberLost{row, cause}});
    capacity_.news().lost.push_back(row.member);
    remove(member, farewell);
  }
  // Losses within one gathering are one incident.
  if (reason.empty() || (phase_ == Phase::gathering && incidents_.in_outage())) return;
  fail(reason);
}

void Coordinator::release(MemberId member, ExitStatus status, const std::string& reason) {
  if (capacity_.is_under_way())
    actions_.push_back(Publish{events::MemberLeft{membership_.row_of(member), reason}});
  capacity_.news().left.push_back(membership_.find(member)->member);
  remove(member, stop_train{generation_, status, reason});
}

void Coordinator::release_leavers() {
  while (!membership_.leavers().empty()) {
    const worker_leaving request = membership_.leavers().begin()->second;
    // Who asks to leave is not replaced, unless by a spare, or the job could not go on.
    const bool trains = membership_.find(request.member)->member.role == worker_role;
    if (trains && capacity_.is_under_way() && !request.leaves_vacancy &&
        membership_.workers().all <= capacity_.wanted()) {
      capacity_.aim_for(capacity_.wanted() - 1);
    }
    release(request.member, ExitStatus::stopped, request.reason);
  }
}

void Coordinator::release_surplus() {
  std::vector<Member> spares = membership_.spares();
  for (; membership_.workers().all > capacity_.with_spares() && !spares.empty();
       spares.pop_back()) {
    release(spares.back().id, ExitStatus::done, not_needed);
  }
}

void Coordinator::remove(MemberId member, const WorkerMessage& farewell) {
  const std::string role = membership_.find(member)->member.role;
  if (role == server_role && membership_.find(member)->is_ready) tables_.set_live(false);
  membership_.remove(member);

  if (role != worker_role) {
    announce_places();
    membership_.pass_barriers(generation_, actions_);
  }
  recovery_.remove(member);
  capacity_.returning().erase(member);
  others_changed_ = true;
  if (phase_ < Phase::leaving) {
    std::erase_if(journal_.members, [&](const auto& entry) { return entry.member.id == member; });
  }
  report_staffing();  // first, so that its supervisor knows what to do when it exits
  actions_.push_back(ToWorker{member, farewell});
  actions_.push_back(Forget{member});
}

void Coordinator::report_staffing() {
  const bool is_settled = phase_ == Phase::setting_up || phase_ == Phase::training;
  if (is_settled && std::exchange(others_changed_, false)) {
    actions_.push_back(Publish{events::OthersChanged{membership_.others()}});
  }
  using enum Capacity::Outlook;
  const auto outlook = phase_ >= Phase::leaving ? ends : stop_ ? stops : trains_on;
  const bool has_had_a_lease = last_tick_ - start_ > Seconds(job_.cluster.lease);
  if (auto staffing = capacity_.take_staffing(outlook, has_had_a_lease))
    actions_.push_back(Staff{std::move(*staffing)});
}

}  // namespace troupe::scheduler

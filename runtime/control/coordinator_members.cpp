// Who belongs to the job: members that join, leave, fail or are lost, and how many it wants.

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/control/coordinator.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::control {
namespace {

constexpr std::int64_t most_workers = 100'000;
constexpr const char* not_needed = "the job has all the workers that it wants";

}  // namespace

void Coordinator::on(const worker_reg& request) {
  const Member& member = request.member;
  if (const auto objection = roster_.objection_to(request)) {
    actions_.push_back(ToSender{worker_refused{*objection}});
    if (phase_ >= Phase::leaving) return;
    return on(notice{generation_, concat("refused pid ", member.pid, " on ", printable(member.host),
                                         ": ", *objection)});
  }
  if (roster_.find(member.id) && phase_ < Phase::leaving) {
    lose({member.id}, "it had to connect again", worker_dropped{});
  }
  if (phase_ >= Phase::leaving) {
    return actions_.push_back(
        ToSender{stop_train{generation_, ExitStatus::done, "the job has ended"}});
  }
  if (!make_room_for(request)) return;
  roster_.add(request, now_);
  actions_.push_back(Admit{member.id});
  actions_.push_back(ToWorker{member.id, admission_});
}

bool Coordinator::make_room_for(const worker_reg& request) {
  const auto refuse = [this](const WorkerMessage& answer) {
    actions_.push_back(ToSender{answer});
    return false;
  };
  if (veterans_.contains(request.member.id)) return true;
  if (const std::string& role = request.member.role; role != worker_role) {
    const bool has_vacancy =
        roster_.headcount_of(role).all < count_of(job_.cluster.helpers(), role);
    if (has_vacancy || (role == sampler_role && !request.only_if_needed)) return true;
    const std::string reason = concat("the job has all its ", printable(role), 's');
    return request.only_if_needed ? refuse(stop_train{generation_, ExitStatus::done, reason})
                                  : refuse(worker_refused{reason});
  }
  if (is_under_way_ && journal_.on_gpus && request.member.gpus.empty()) {
    return refuse(worker_refused{"the job trains on GPUs, and it has none"});
  }
  if (roster_.workers().all < capacity()) return true;
  if (request.only_if_needed) return refuse(stop_train{generation_, ExitStatus::done, not_needed});

  // It is counted now, and trains once it completes a replica.
  const std::int64_t replicas = plan::divide_up(wanted_ + 1, replica_size());
  if (const auto obstacle = obstacle_to(replicas * replica_size(), request.member)) {
    return refuse(worker_refused{"the job cannot grow: " + *obstacle});
  }
  ++wanted_;
  return true;
}

std::optional<std::string> Coordinator::obstacle_to(std::int64_t workers,
                                                    const Member& newcomer) const {
  if (workers < fewest_workers_ || workers > most_workers || workers % replica_size() != 0) {
    return concat("the number of workers must be from ", fewest_workers_, " to ", most_workers,
                  replica_size() > 1 ? concat(", and a multiple of ", replica_size()) : "");
  }
  const std::int64_t listed = std::ssize(job_.cluster.device);
  if (listed > 1 && workers > listed) {
    return concat("cluster.device lists only ", counted(listed, "device"));
  }
  if (is_under_way_ && journal_.on_gpus &&
      job_.cluster.device.front().find(':') == std::string::npos) {
    std::vector<Member> members = {newcomer};
    for (const auto& entry : roster_.entries()) members.push_back(entry.second.member);
    // A process must know from its start whether GPUs are shared.
    const std::int64_t gpus = count_gpus(members);
    if (wanted_ <= gpus && (newcomer.id != 0 ? wanted_ + 1 : workers) > gpus)
      return concat("its hosts have only ", counted(gpus, "GPU"));
  }
  try {
    shape_of(job_, facts_, static_cast<int>(workers));
  } catch (const InputError& error) {
    return error.what();
  }
  return std::nullopt;
}

void Coordinator::on(const worker_ready& ready) {
  const Roster::Entry* entry = roster_.find(ready.member);
  if (!entry || entry->is_ready || phase_ >= Phase::leaving) return;
  if (const auto [own, theirs] = std::ranges::mismatch(facts_.data, ready.data);
      reads_data(entry->member.role) && (own != facts_.data.end() || theirs != ready.data.end())) {
    return reject(
        ready.member, ExitStatus::bad_input,
        concat("its data differs from the scheduler's: it has ",
               theirs == ready.data.end() ? "no more files" : printable(*theirs),
               ", and the scheduler ", own == facts_.data.end() ? "no more files" : *own));
  }
  if (job_.cluster.transport == job::Transport::shm && is_on_another_host(entry->member)) {
    return reject(ready.member, ExitStatus::bad_input,
                  "cluster.transport = \"shm\" cannot join hosts; \"auto\" uses it within each");
  }
  roster_.mark_ready(ready.member);
  staffing_.ready.push_back(entry->member);
  others_changed_ = true;
  if (veterans_.erase(ready.member) > 0) {
    is_under_way_ = true;
    incidents_.begin_outage(scheduler_restart, phase_start_);
  }
  if (entry->member.role != worker_role) return announce_places();
  if (phase_ == Phase::mustering) ask_for_state(entry->member);
}

void Coordinator::reject(MemberId member, ExitStatus status, const std::string& cause) {
  const Roster::Entry entry = *roster_.find(member);
  const std::string reason =
      concat("refused pid ", entry.member.pid, " on ", printable(entry.member.host), ": ", cause);
  // Its supervisor would only start another like it, and the job needs them all to begin.
  if (entry.is_staffed && !is_under_way_) return end(status, reason);
  on(notice{generation_, reason});
  remove(member, stop_train{generation_, status, "the scheduler refused it: " + cause});
}

bool Coordinator::is_on_another_host(const Member& member) const {
  for (const auto& [id, other] : roster_.entries()) {
    if (!other.is_ready || other.member.role != worker_role) continue;
    return member.role == worker_role && member.host_key() != other.member.host_key();
  }
  return false;
}

// It has yet to take a step, and the others hold all of the state without it.
bool Coordinator::is_newcomer(MemberId member) const {
  const std::optional<int> rank = roster_.find(member)->rank;
  return phase_ >= Phase::assembling && rank && decision_.from_memory &&
         decision_.seats[*rank].origin == Origin::peer && history_.step() == decision_.step;
}

void Coordinator::announce_places() {
  if (phase_ != Phase::assembling && phase_ != Phase::training) return;
  const std::vector<RankedMember> helpers = roster_.helper_rows();
  worker_accepted place{generation_, {}, {{worker_role, std::ssize(roster_.rows())}}};
  for (const RankedMember& helper : helpers) ++place.counts[helper.member.role];
  for (const auto* rows : {&roster_.rows(), &helpers}) {
    for (const RankedMember& row : *rows) {
      place.row = row;
      place.samplers.clear();
      for (const RankedMember& sampler : helpers) {
        if (sampler.member.role != sampler_role) continue;
        const Site& site = sampler.member.site;
        const bool is_in_reach =
            site.machine == row.member.site.machine || !os::is_loopback(site.address);
        place.samplers.push_back(is_in_reach ? concat('[', site.address, "]:", site.port) : "");
        if (is_in_reach) continue;
        on(notice{generation_,
                  plan::describe(sampler) + " came by loopback, and so serves only its own host"});
      }
      if (roster_.find(row.member.id)) actions_.push_back(ToWorker{row.member.id, place});
    }
  }
}

void Coordinator::on(const barrier_reached& arrival) {
  const Roster::Entry* entry = roster_.find(arrival.member);
  if (!entry) return;
  at_barrier_[entry->member.role].insert(arrival.member);
  pass_barriers();
}

void Coordinator::pass_barriers() {
  for (auto& [role, waiting] : at_barrier_) {
    const auto all =
        role == worker_role ? std::ssize(roster_.rows()) : roster_.headcount_of(role).ready;
    if (std::ssize(waiting) < all) continue;
    for (const MemberId member : std::exchange(waiting, {})) {
      actions_.push_back(ToWorker{member, barrier_passed{generation_}});
    }
  }
}

void Coordinator::on(const heartbeat& beat) {
  if (!roster_.find(beat.member)) {
    return actions_.push_back(ToSender{worker_dropped{"the scheduler does not know it"}});
  }
  roster_.renew(beat, now_);
  actions_.push_back(ToWorker{beat.member, heartbeat{beat.member}});
}

void Coordinator::on(const worker_leaving& request) {
  const Roster::Entry* entry = roster_.find(request.member);
  if (!entry || phase_ >= Phase::leaving) return;
  // Until the muster is over, any member may turn out to hold the last copy of a stage.
  const bool has_tables = entry->member.role == server_role && entry->is_ready && is_under_way_;
  if (entry->rank || has_tables ||
      (phase_ == Phase::mustering && entry->member.role == worker_role)) {
    roster_.mark_leaving(request);
  } else {
    release(request.member, ExitStatus::stopped, request.reason);
  }
}

void Coordinator::on(const MemberDown& down) {
  if (!roster_.find(down.member)) return;
  const worker_dropped farewell{"its connection closed"};
  if (phase_ >= Phase::leaving) return remove(down.member, farewell);
  lose({down.member}, farewell.reason, farewell);
}

void Coordinator::on(const member_failed& failure) {
  const Roster::Entry* entry = roster_.find(failure.member);
  if (!entry) return;
  const std::string reason =
      concat(plan::describe(roster_.row_of(failure.member)), " failed: ", failure.cause);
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
    wanted_ = std::max(fewest_workers_, wanted_ - 1);
    return lose({failure.member}, failure.cause, stop_train{generation_, status, failure.cause});
  }

  switch (failure.fault) {
    case Fault::input:
      return end(status, reason);
    case Fault::user:
      user_code_threw_ = true;
      return give_up(failure.cause);
    case Fault::job:
      // Each rank reports the steps before it first, and those belong in the history.
      if (++ranks_with_job_fault_ == decision_.mesh().size() || !job_.train.is_in_lockstep())
        return end(status, failure.cause);
      if (ranks_with_job_fault_ == 1) held_failure_.emplace(now_, failure);
      return;
    case Fault::tables:
      tables_are_live_ = false;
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
  } else if (const auto obstacle = obstacle_to(workers)) {
    result = {ExitStatus::bad_input, concat("cannot scale to ", workers, ": ", *obstacle)};
  } else {
    wanted_ = workers;
    if (phase_ >= Phase::assembling) release_surplus();
  }
  actions_.push_back(Answer{command.id, result});
}

void Coordinator::check_leases() {
  const Seconds lease(job_.cluster.lease);
  if (!veterans_.empty() && now_ - phase_start_ > lease) {
    // One that is still opening its data has nothing to wait for either: it has lost its state.
    for (const auto& [id, member] : std::exchange(veterans_, {})) {
      if (!roster_.find(id)) staffing_.lost.push_back(member);
    }
  }
  if (const auto silent = roster_.silent_for(lease, now_); !silent.empty()) {
    const worker_dropped farewell{
        concat("it was silent for ", lease.count(), " s (cluster.lease)")};
    lose(silent, farewell.reason, farewell);
  }
}

void Coordinator::lose(const std::vector<MemberId>& members, const std::string& cause,
                       const WorkerMessage& farewell) {
  std::string reason;
  for (const MemberId member : members) {
    const RankedMember row = roster_.row_of(member);
    const Roster::Entry& entry = *roster_.find(member);
    const bool had_rank =
        entry.rank || (entry.member.role == server_role && entry.is_ready && is_under_way_);
    if (had_rank && reason.empty()) reason = concat(plan::describe(row), " was lost: ", cause);
    if (is_under_way_ || had_rank) actions_.push_back(Publish{events::MemberLost{row, cause}});
    staffing_.lost.push_back(row.member);
    remove(member, farewell);
  }
  // Losses within one muster are one incident.
  if (reason.empty() || (phase_ == Phase::mustering && incidents_.in_outage())) return;
  fail(reason);
}

void Coordinator::release(MemberId member, ExitStatus status, const std::string& reason) {
  if (is_under_way_)
    actions_.push_back(Publish{events::MemberLeft{roster_.row_of(member), reason}});
  staffing_.left.push_back(roster_.find(member)->member);
  remove(member, stop_train{generation_, status, reason});
}

void Coordinator::release_leavers() {
  while (!roster_.leavers().empty()) {
    const worker_leaving request = roster_.leavers().begin()->second;
    // Who asks to leave is not replaced, unless by a spare, or the job could not go on.
    const bool trains = roster_.find(request.member)->member.role == worker_role;
    if (trains && is_under_way_ && !request.leaves_vacancy && roster_.workers().all <= wanted_) {
      wanted_ = std::max(fewest_workers_, wanted_ - 1);
    }
    release(request.member, ExitStatus::stopped, request.reason);
  }
}

void Coordinator::release_surplus() {
  std::vector<Member> spares = roster_.spares();
  for (; roster_.workers().all > capacity() && !spares.empty(); spares.pop_back()) {
    release(spares.back().id, ExitStatus::done, not_needed);
  }
}

void Coordinator::remove(MemberId member, const WorkerMessage& farewell) {
  const std::string role = roster_.find(member)->member.role;
  if (role == server_role && roster_.find(member)->is_ready) tables_are_live_ = false;
  roster_.remove(member);
  at_barrier_[role].erase(member);
  if (role != worker_role) {
    announce_places();
    pass_barriers();
  }
  muster_.remove(member);
  veterans_.erase(member);
  others_changed_ = true;
  if (phase_ < Phase::leaving) {
    std::erase_if(journal_.members, [&](const auto& entry) { return entry.member.id == member; });
  }
  report_staffing();  // first, so that its supervisor knows what to do when it exits
  actions_.push_back(ToWorker{member, farewell});
  actions_.push_back(Forget{member});
}

void Coordinator::report_staffing() {
  const bool is_settled = phase_ == Phase::assembling || phase_ == Phase::training;
  if (is_settled && std::exchange(others_changed_, false)) {
    actions_.push_back(Publish{events::OthersChanged{roster_.others()}});
  }
  events::Staffing counts{job_.cluster.helpers(), is_under_way_ ? fewest_workers_ : 0};
  counts.wanted[worker_role] = capacity();
  counts.has_had_a_lease = last_tick_ - start_ > Seconds(job_.cluster.lease);
  for (auto& [role, count] : counts.wanted) {
    // Servers stay to the end, as a stop has yet to be saved.
    const bool is_ending = phase_ >= Phase::leaving || (stop_ && role != server_role);
    count =
        is_ending ? 0 : std::max<std::int64_t>(0, count - roster_.headcount_of(role).volunteers);
  }
  events::Staffing& last = staffing_;
  const bool has_news = !last.ready.empty() || !last.lost.empty() || !last.left.empty() ||
                        last.has_had_a_lease != counts.has_had_a_lease;
  if (!has_news && last.wanted == counts.wanted && last.fewest_workers == counts.fewest_workers) {
    return;
  }
  actions_.push_back(Staff{{counts.wanted, counts.fewest_workers, std::move(last.ready),
                            std::move(last.lost), std::move(last.left), counts.has_had_a_lease}});
  last = counts;
}

}  // namespace troupe::control

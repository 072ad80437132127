#include "runtime/control/coordinator.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/plan/groups.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::control {
namespace {

constexpr Seconds wait_for_first_cause{1};
constexpr Seconds time_to_leave{2};

}  // namespace

Coordinator::Coordinator(job::Job job, engine::JobFacts facts, Instant now)
    : job_(std::move(job)),
      facts_(std::move(facts)),
      timeline_(timeline_of(job_, facts_)),
      roster_(static_cast<int>(job_.cluster.workers), job::digest_of(job_)),
      now_(now),
      phase_start_(now),
      last_tick_(now) {}

Actions Coordinator::handle(const Input& input, Instant now) {
  now_ = now;
  std::visit(
      [this](const auto& message) {
        if constexpr (requires { message.generation; }) {
          if (message.generation != generation_ || phase_ >= Phase::leaving) return;
        }
        on(message);
      },
      input);
  return std::exchange(actions_, {});
}

Seconds Coordinator::tick_period() const { return Seconds(std::min(job_.cluster.lease / 4, 0.5)); }

// -- Register and set up --------------------------------------------------------------------------

void Coordinator::on(const worker_reg& request) {
  const auto refusal = phase_ >= Phase::leaving ? "the job has ended" : roster_.admit(request);
  if (refusal) {
    actions_.push_back(ToWorker{request.member.id, worker_refused{*refusal}});
    if (phase_ >= Phase::leaving) return;
    on(notice{generation_, concat("refused pid ", request.member.pid, " on ",
                                  printable(request.member.host), ": ", *refusal)});
  } else if (roster_.missing() == 0) {
    open_generation();
  }
}

void Coordinator::open_generation() {
  ++generation_;
  roster_.assign_ranks(now_);
  try {
    layout_ = lay_out(job_, facts_, roster_.rows());
  } catch (const InputError& error) {
    return end(ExitStatus::bad_input, error.what());
  }
  progress_.emplace(job_, timeline_, generation_, workers());
  events::Planned planned{generation_, roster_.rows(), layout_.plans.front(), timeline_.last_step};
  for (const engine::LayerFacts& layer : facts_.layers) planned.layers.push_back(layer.name);
  actions_.push_back(Publish{std::move(planned)});
  for (const std::string& text : layout_.notices) on(notice{generation_, text});

  enter_and_await(Phase::spawning_stages, workers());
  for (const RankedMember& row : roster_.rows()) {
    actions_.push_back(ToWorker{row.member.id, worker_accepted{generation_, row, job_.cluster.lease,
                                                               job_.cluster.timeout}});
    actions_.push_back(SpawnStage{row.member.id,
                                  {generation_, layout_.plans[row.rank], job_.train.batch,
                                   facts_.train_samples, facts_.test_samples}});
  }
}

void Coordinator::on(const StageSpawned& spawned) {
  if (!arrive(roster_.row_of(spawned.member).rank)) return;
  introduce_stages();
  load();
}

void Coordinator::introduce_stages() {
  for (const WorkerPlan& plan : layout_.plans) {
    for (const int stage : plan::neighbours_of(plan)) {
      const int peer =
          plan.mesh.rank_at({plan.coordinate().replica, stage, plan.coordinate().shard});
      actions_.push_back(
          IntroduceStage{member_at(plan.rank), member_at(peer), {generation_, stage}});
    }
  }
}

void Coordinator::load() {
  enter_and_await(Phase::loading, workers());
  const std::string job = job::to_toml(job_);
  for (const WorkerPlan& plan : layout_.plans) {
    actions_.push_back(
        ToWorker{member_at(plan.rank), init_train{generation_, job, plan, timeline_.last_step}});
  }
}

void Coordinator::create_comm_ids() {
  enter(Phase::creating_comm_ids);
  for (int rank = 0; rank < workers(); ++rank) {
    for (const GroupPlan& group : groups_of(rank)) {
      if (group.first != rank) continue;
      awaited_.insert(rank);
      actions_.push_back(ToDevice{member_at(rank), create_comm_id{generation_, group.index}});
    }
  }
}

void Coordinator::on(const comm_id_created& created) {
  comm_ids_[created.group] = created.comm_id;
  if (arrive(created.rank)) connect();
}

void Coordinator::connect() {
  enter_and_await(Phase::connecting, workers());
  for (int rank = 0; rank < workers(); ++rank) {
    init_comm message{generation_, groups_of(rank), layout_.host_starts};
    for (GroupPlan& group : message.groups) group.comm_id = comm_ids_.at(group.index);
    actions_.push_back(ToDevice{member_at(rank), std::move(message)});
  }
}

void Coordinator::on(const store_set& request) { store_.set(request, actions_); }

void Coordinator::on(const store_get& request) {
  store_.get(request, member_at(request.rank), actions_);
}

void Coordinator::sync_weights() {
  enter_and_await(Phase::syncing_weights, workers());
  for (int rank = 0; rank < workers(); ++rank) {
    actions_.push_back(ToDevice{member_at(rank), weights_sync{generation_, 0}});
  }
}

void Coordinator::on(const task_done& report) {
  if (!arrive(report.rank)) return;
  switch (report.task) {
    case Task::init_train:
      return create_comm_ids();
    case Task::init_comm:
      return sync_weights();
    case Task::weights_sync:
      return train();
    case Task::save_model:
      return end(ExitStatus::done, "");
  }
}

// -- Train ----------------------------------------------------------------------------------------

void Coordinator::train() {
  enter(Phase::training);
  progress_->start(actions_);
}

void Coordinator::on(const one_step_done& report) {
  progress_->record(report, now_, actions_);
  save_if_complete();
}

void Coordinator::on(const evaluation_done& report) {
  progress_->record(report, actions_);
  save_if_complete();
}

void Coordinator::save_if_complete() {
  if (!progress_->complete()) return;
  const int first_replica = workers() / layout_.plans.front().mesh.replicas;
  enter_and_await(Phase::saving, first_replica);
  for (int rank = 0; rank < first_replica; ++rank) {
    actions_.push_back(ToDevice{member_at(rank), save_model{generation_}});
  }
}

void Coordinator::on(const notice& note) { actions_.push_back(Publish{events::Notice{note.text}}); }

// -- Fail and end ---------------------------------------------------------------------------------

void Coordinator::on(const heartbeat& beat) {
  roster_.renew(beat.member, now_);
  actions_.push_back(ToWorker{beat.member, beat});
}

void Coordinator::on(const member_failed& failure) {
  const std::string reason =
      concat(plan::describe(roster_.row_of(failure.member)), " failed: ", failure.cause);
  switch (failure.fault) {
    case Fault::input:
      return end(ExitStatus::bad_input, reason);
    case Fault::own:
      return end(ExitStatus::failed, reason);
    case Fault::job:
      // Each rank reports the steps before it first, and those belong in the history.
      if (++ranks_with_job_fault_ == workers()) return end(ExitStatus::failed, failure.cause);
      if (!held_failure_) held_failure_.emplace(now_, failure.cause);
      return;
    case Fault::peer:
      if (!held_failure_) held_failure_.emplace(now_, reason);
  }
}

void Coordinator::on(const stop_request& request) {
  if (phase_ < Phase::leaving) end(request.status, request.reason);
}

void Coordinator::on(const MemberDown& down) {
  if (!roster_.contains(down.member)) return;
  if (phase_ > Phase::registering && phase_ < Phase::leaving) {
    return lose(down.member, "its connection closed");
  }
  roster_.remove(down.member);
  if (phase_ == Phase::leaving && roster_.size() == 0) quit();
}

void Coordinator::on(const Tick& /*tick*/) {
  // After a pause of its own, the scheduler cannot tell who else was silent.
  const auto gap = now_ - std::exchange(last_tick_, now_);
  if (gap > 2 * tick_period()) {
    roster_.renew_all(now_);
    phase_start_ += gap;
  }
  const Seconds lease(job_.cluster.lease);
  const Seconds in_phase = now_ - phase_start_;
  if (phase_ >= Phase::leaving) {
    if (phase_ == Phase::leaving && in_phase > time_to_leave) quit();
  } else if (const auto silent =
                 roster_.silent_since(now_ - std::chrono::ceil<Instant::duration>(lease))) {
    lose(*silent, concat("it was silent for ", lease.count(), " s (cluster.lease)"));
  } else if (held_failure_ && now_ - held_failure_->first > wait_for_first_cause) {
    end(ExitStatus::failed, held_failure_->second);
  } else if (phase_ != Phase::training && in_phase > Seconds(job_.cluster.timeout)) {
    end(ExitStatus::failed, overdue());
  }
}

std::string Coordinator::overdue() const {
  const std::string waited = concat("gave up after ", job_.cluster.timeout, " s (cluster.timeout)");
  if (phase_ == Phase::registering) {
    return concat(waited, " with ", roster_.size(), " of ", counted(job_.cluster.workers, "worker"),
                  " registered");
  }
  static const std::map<Phase, std::string> duties = {
      {Phase::spawning_stages, "start a stage"},
      {Phase::loading, "load the model and the data"},
      {Phase::creating_comm_ids, "create a communicator id"},
      {Phase::connecting, "connect to the others"},
      {Phase::syncing_weights, "copy the weights"},
      {Phase::saving, "save the model"}};
  const std::set<int> late(awaited_.begin(), awaited_.end());
  return concat(waited, " of waiting for ", late.size() == 1 ? "worker " : "workers ", join(late),
                " to ", duties.at(phase_));
}

void Coordinator::lose(MemberId member, const std::string& cause) {
  const RankedMember row = roster_.row_of(member);
  roster_.remove(member);
  const std::string reason = concat(plan::describe(row), " was lost: ", cause);
  actions_.push_back(Publish{events::MemberLost{row, cause}});
  actions_.push_back(ToWorker{member, stop_train{generation_, ExitStatus::failed, reason}});
  end(ExitStatus::failed, reason);
}

void Coordinator::end(ExitStatus status, const std::string& reason) {
  enter(Phase::leaving);
  actions_.push_back(
      Publish{events::Ended{status, progress_ ? progress_->finished_step() : 0, reason}});
  for (const MemberId member : roster_.members()) {
    actions_.push_back(ToWorker{member, stop_train{generation_, status, reason}});
  }
  if (roster_.size() == 0) quit();
}

void Coordinator::quit() {
  enter(Phase::gone);
  actions_.push_back(Quit{});
}

// -- Phases ---------------------------------------------------------------------------------------

void Coordinator::enter(Phase phase) {
  phase_ = phase;
  phase_start_ = now_;
  awaited_.clear();
}

void Coordinator::enter_and_await(Phase phase, int ranks) {
  enter(phase);
  for (int rank = 0; rank < ranks; ++rank) awaited_.insert(awaited_.end(), rank);
}

bool Coordinator::arrive(int rank) {
  ensure(!awaited_.extract(rank).empty(), "only an awaited rank arrives");
  return awaited_.empty();
}

std::vector<GroupPlan> Coordinator::groups_of(int rank) const {
  return plan::groups_of(layout_.plans[rank], static_cast<int>(job_.cluster.rings));
}

}  // namespace troupe::control

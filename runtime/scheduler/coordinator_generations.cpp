// A generation's life: freeze, report, decide, transfer, train.

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/scheduler/coordinator.hpp"

namespace troupe::scheduler {
namespace {

std::set<MemberId> ids_of(const std::map<MemberId, worker_leaving>& members) {
  std::set<MemberId> ids;
  for (const auto& entry : members) ids.insert(entry.first);
  return ids;
}

}  // namespace

// After each input: moves on through as many phases as are complete.
void Coordinator::steer() {
  const bool has_nothing_to_save =
      phase_ > Phase::gathering && phase_ < Phase::training && !decision_.from_memory;
  if (stop_ && has_nothing_to_save) end(stop_->status, stop_->reason);

  if (phase_ == Phase::setting_up && setup_->is_complete()) {
    enter(Phase::training);
    tables_.set_live(true);
    progress_.emplace(job_, generation_, decision_.layout, history_, saver_, actions_, now_);
    if (job_.train.is_in(job::Mode::sync) && decision_.from_memory)
      progress_->catch_up_to(last_granted_);
  }
  if (phase_ == Phase::training && cuts_round_short()) regroup();
  if (phase_ == Phase::training) {
    progress_->advance(aim(), now_);
    note_headway();
    if (progress_->has_settled()) settle();
  }
  if (phase_ == Phase::gathering) decide_if_gathered();
  if (phase_ == Phase::leaving && membership_.entries().empty()) enter(Phase::gone);
}

void Coordinator::regroup() {
  ++generation_;
  enter(Phase::gathering);
  if (progress_) last_granted_ = std::max(progress_->granted(), last_granted_.value_or(0));
  progress_.reset();
  setup_.reset();
  saver_.abandon();
  held_failure_.reset();
  ranks_with_job_fault_ = 0;
  membership_.void_barriers();
  recovery_ = {};
  for (const auto& [id, entry] : membership_.entries()) {
    if (entry.is_ready && entry.member.role == worker_role) ask_for_state(entry.member);
  }
}

void Coordinator::ask_for_state(const Member& member) {
  recovery_.ask(member);
  actions_.push_back(ToWorker{member.id, freeze{generation_}});
}

std::optional<LiveState> Coordinator::live_state(const std::set<MemberId>& without) {
  // Only a checkpoint says that all predictions before it have arrived.
  if (job_.train.infer) return std::nullopt;
  if (job_.train.uses_tables()) return tables_.live_state(recovery_, journal_, without);
  const Mesh replica = job::mesh_of(job_.cluster, job_.cluster.replica_size());
  return job_.train.steps_alone() ? recovery_.lone_state(journal_, replica, without)
                                  : recovery_.live_state(journal_, replica, without);
}

void Coordinator::decide_if_gathered() {
  if (!recovery_.asked().empty() || !capacity_.returning().empty()) return;
  const auto has_quorum = [this] { return capacity_.has_quorum(recovery_.answered()); };
  if (!has_quorum() && membership_.leavers().empty() && !stop_) return;

  std::optional<LiveState> live = live_state();
  const bool is_unsaved = live && live->step != saver_.saved_step();
  const bool cannot_save = live && live->parts && !has_quorum();
  if (stop_ && (!is_unsaved || cannot_save)) return end(stop_->status, stop_->reason);
  if (!membership_.leavers().empty()) {
    auto without_leavers = live_state(ids_of(membership_.leavers()));
    // If they hold the last copy, they stay for one more generation, which saves it.
    const bool is_covered =
        without_leavers && (!without_leavers->parts || without_leavers->parts->are_copies());
    if (is_covered || !is_unsaved) {
      release_leavers();
      live = std::move(without_leavers);
    }
  }
  if (has_quorum()) decide(live);
}

// Holders of parts that have no seat count as lost.
Mesh Coordinator::choose_mesh(std::optional<LiveState>& live) const {
  const Mesh wanted =
      job::mesh_of(job_.cluster, std::min(recovery_.answered(), capacity_.wanted()));
  if (!live || !live->parts) return wanted;
  // They stay for one more generation, which saves the state.
  const Mesh larger = job::mesh_of(
      job_.cluster, std::min<std::int64_t>(recovery_.answered(), live->parts->mesh().size()));
  const bool saves_first = larger.replicas > wanted.replicas && !live->parts->are_copies() &&
                           live->step != saver_.saved_step();
  if (saves_first && live->parts->reduce_to(larger.replicas)) return larger;
  if (!live->parts->reduce_to(wanted.replicas)) live.reset();
  return wanted;
}

void Coordinator::decide(std::optional<LiveState> live) {
  const Mesh mesh = choose_mesh(live);
  decision_ = {generation_, recovery_.seat(mesh, live)};
  if (live && live->parts) decision_.redeal = live->parts->redeal();
  for (Seat& seat : decision_.seats) {
    if (!live && job_.cluster.has_ranges()) seat.origin = Origin::checkpoint;
  }
  if (job_.train.uses_tables()) tables_.seat(decision_.seats, live);
  std::vector<Member> workers;
  Precedent precedent{.began_on_cpus = journal_.began_on_cpus()};
  if (capacity_.is_under_way()) precedent.on_gpus = journal_.on_gpus;
  for (const Seat& seat : decision_.seats) {
    workers.push_back(seat.member);
    precedent.opened_gpus.push_back(seat.gpu);
  }
  membership_.seat(workers);
  try {
    decision_.layout = lay_out(job_, facts_, membership_.rows(), precedent);
    if (job_.train.uses_tables()) decision_.tables = tables_.plan();
  } catch (const InputError& error) {
    return end(ExitStatus::bad_input, error.what());
  }
  const Layout& layout = decision_.layout;
  if (const auto lack = lack_of_memory(job_, facts_, layout.plans.front(), layout.memory)) {
    if (!live) return end(ExitStatus::bad_input, lack->what());
    on(notice{generation_, lack->what()});  // an estimate is no reason to lose steps
  }
  if (!live) {
    const auto gap = recovery_.gap_in_parts(journal_);
    if (gap && history_.step() > saver_.saved_step())
      on(notice{generation_, "going back to a checkpoint: " + *gap});
    enter(Phase::finding_checkpoint);
    actions_.push_back(Publish{events::CheckpointWanted{generation_}});
    return;
  }
  decision_.from_memory = true;
  decision_.step = live->step;
  decision_.vote = live->vote;
  for (const StepReport& report : live->steps) {
    if (report.step > history_.step()) history_.add(report);
  }
  furthest_step_ = history_.furthest_step();  // those came before the failure, and do not end it
  write_journal();
}

void Coordinator::on(const checkpoint_found& found) {
  saver_.on(found);
  if (found.generation != generation_) return;
  decision_.step = found.step;
  decision_.checkpoint = found.folder;
  last_granted_ = found.step;
  for (Seat& seat : decision_.seats) {
    if (job_.has_residuals() && !found.folder.empty()) seat.origin = Origin::checkpoint;
  }
  incidents_.note_going_back();
  write_journal();
}

void Coordinator::write_journal() {
  const WorkerPlan& plan = decision_.layout.plans.front();
  const bool on_gpus = plan.gpu >= 0;
  if (job_.train.reproducible && journal_.generation > 0 && journal_.on_gpus != on_gpus) {
    return end(ExitStatus::bad_input,
               concat("cluster.device: this reproducible run began on ", on_gpus ? "CPUs" : "GPUs",
                      ", and would get other bits on these workers' ", on_gpus ? "GPUs" : "CPUs"));
  }
  journal_ = {generation_, decision_.step, {}, capacity_.wanted(), {}, on_gpus, journal_.job_hash};
  for (const Seat& seat : decision_.seats) {
    journal_.members.push_back({seat.member, seat.origin == Origin::own});
  }
  for (const Chunk& chunk : plan.net_map) journal_.net_map.push_back(chunk.layers);
  capacity_.get_under_way(journal_);
  capacity_.note_memory(plan, decision_.layout.memory);
  enter(Phase::journaling);
  history_.decide(journal_);
}

void Coordinator::on(const journal_synced& /*receipt*/) {
  enter(Phase::setting_up);
  events::Planned planned{generation_, membership_.rows(), decision_.layout.plans.front(),
                          decision_.step, history_.timeline().last_step};
  for (const job::LayerFacts& layer : facts_.layers) planned.layers.push_back(layer.name);
  planned.others = membership_.others();
  planned.gpus = decision_.layout.gpus;
  others_changed_ = false;
  actions_.push_back(Publish{std::move(planned)});
  for (const std::string& text : decision_.layout.notices) on(notice{generation_, text});
  release_surplus();
  announce_places();
  setup_.emplace(job_, facts_, decision_, actions_, now_);
}

Progress::Aim Coordinator::aim() const {
  if (stop_) return has_given_up() ? Progress::Aim::salvage : Progress::Aim::pause_and_save;
  const auto pause =
      tables_.would_lose_tables() ? Progress::Aim::pause_and_save : Progress::Aim::pause;
  if (job_.train.uses_tables() && !membership_.leavers().empty()) return pause;
  const Mesh& mesh = decision_.mesh();
  // By place, the replicas that lose it. One that steps alone loses all of its places at once.
  std::map<std::int64_t, std::set<std::int64_t>> leaving_from;
  for (const auto& entry : membership_.leavers()) {
    const std::int64_t rank = membership_.row_of(entry.first).rank;
    const std::int64_t size = job_.cluster.replica_size();
    std::set<std::int64_t>& replicas = leaving_from[job_.train.steps_alone() ? 0 : rank % size];
    replicas.insert(rank / size);
    if (std::ssize(replicas) == mesh.replicas) return Progress::Aim::pause_and_save;
  }
  if (!leaving_from.empty())
    return would_lose_parts(mesh.replicas - 1) ? Progress::Aim::pause_and_save : pause;

  const Mesh possible =
      job::mesh_of(job_.cluster, std::min(membership_.workers().ready, capacity_.wanted()));
  // A pause would last until the checkpoint is written, and a change of size can wait for that.
  const bool resizes = possible.replicas != mesh.replicas && !saver_.is_busy();
  if (!resizes) return Progress::Aim::train;
  return would_lose_parts(possible.replicas) ? Progress::Aim::pause_and_save : pause;
}

// Whole rounds are granted, and one may take longer than a stop or a leaver has. A new generation
// takes the grant back, and costs the replicas that stay nothing.
bool Coordinator::cuts_round_short() const {
  if (!job_.train.steps_alone() || (!stop_ && membership_.leavers().empty())) return false;
  const double steps_in_time = progress_->pace().steps_per_second(now_) * job_.checkpoint.grace / 4;
  return static_cast<double>(progress_->granted() - history_.step()) > std::max(2.0, steps_in_time);
}

// With so many replicas. Parity might make up for those that go, but then not for a failure too.
bool Coordinator::would_lose_parts(int replicas) const {
  return replicas < decision_.layout.plans.front().partition.ranges;
}

void Coordinator::note_headway() {
  if (history_.furthest_step() > std::exchange(furthest_step_, history_.furthest_step())) {
    incidents_.forgive();
  }
  const bool has_finished = !stop_ && progress_->is_at_end() && progress_->has_settled();
  if (history_.step() == decision_.step && !has_finished) return;
  if (const auto outage = incidents_.end_outage()) {
    actions_.push_back(Publish{
        events::Recovered{generation_, decision_.step, decision_.mesh().size(), outage->went_back,
                          Seconds(now_ - outage->since).count(), outage->cause}});
  }
}

void Coordinator::settle() {
  if (!progress_->is_at_end() && !stop_) {
    const Mesh& mesh = decision_.mesh();
    const int wanted = job::mesh_of(job_.cluster, capacity_.wanted()).replicas;
    if (would_lose_parts(wanted) && !saver_.error().empty() && membership_.leavers().empty()) {
      on(notice{generation_, "the job keeps its size, as it can shrink only from a checkpoint"});
      capacity_.aim_for(mesh.size());
    }
    release_leavers();
    return regroup();
  }
  if (has_given_up()) return end(stop_->status, stop_->reason);
  if (saver_.saved_step() != history_.step()) {
    return end(ExitStatus::failed,
               concat("step ", history_.step(), " could not be saved: ", saver_.error()));
  }
  if (progress_->is_at_end()) return end(ExitStatus::done, progress_->early_stop().value_or(""));
  end(stop_->status, stop_->reason);
}

}  // namespace troupe::scheduler

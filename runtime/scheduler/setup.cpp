#include "runtime/scheduler/setup.hpp"

#include <array>

#include "runtime/plan/groups.hpp"
#include "runtime/scheduler/waits.hpp"

namespace troupe::scheduler {

Setup::Setup(const job::Job& job, const job::Facts& facts, const Decision& decision,
             Actions& actions, Instant now)
    : job_(job),
      decision_(decision),
      generation_(decision.generation),
      actions_(actions),
      since_(now) {
  await_all(Part::spawning);
  for (const WorkerPlan& plan : decision.layout.plans) {
    actions_.push_back(
        SpawnStage{member_at(plan.rank),
                   {generation_, plan, job.train.batch, facts.train_samples, facts.test_samples}});
  }
}

void Setup::on(const StageSpawned& spawned, Instant now) {
  if (arrive(spawned.rank, now)) load();
}

void Setup::on(const comm_id_created& created, Instant now) {
  comm_ids_[created.group] = created.comm_id;
  if (arrive(created.rank, now)) connect();
}

void Setup::on(const task_done& report, Instant now) {
  if (!arrive(report.rank, now)) return;
  switch (report.task) {
    case Task::init_train:
      return create_comm_ids();
    case Task::init_comm:
      return sync_weights();
    case Task::weights_sync:
      part_ = Part::complete;
  }
}

void Setup::load() {
  await_all(Part::loading);
  for (const WorkerPlan& plan : decision_.layout.plans) {
    for (const int peer : plan::neighbours_of(plan)) {
      actions_.push_back(
          IntroduceStage{member_at(plan.rank), member_at(peer), {generation_, peer}});
    }
    const Seat& seat = decision_.seats[plan.rank];
    actions_.push_back(ToWorker{
        member_at(plan.rank),
        init_train{generation_, plan, decision_.step, seat.origin,
                   seat.own_step > 0 ? seat.own_vote : decision_.vote, decision_.checkpoint,
                   decision_.tables, decision_.redeal, seat.own_step}});
  }
}

void Setup::create_comm_ids() {
  part_ = Part::creating_ids;
  for (int rank = 0; rank < workers(); ++rank) {
    for (const GroupPlan& group : groups_of(rank)) {
      if (group.first != rank) continue;
      awaited_.insert(rank);
      actions_.push_back(ToDevice{member_at(rank), create_comm_id{generation_, group.index}});
    }
  }
}

void Setup::connect() {
  await_all(Part::connecting);
  for (int rank = 0; rank < workers(); ++rank) {
    init_comm message{generation_, groups_of(rank), decision_.layout.hosts,
                      decision_.layout.addresses[rank]};
    for (GroupPlan& group : message.groups) group.comm_id = comm_ids_.at(group.index);
    actions_.push_back(ToDevice{member_at(rank), std::move(message)});
  }
}

void Setup::sync_weights() {
  await_all(Part::copying);
  const int places = workers() / decision_.mesh().replicas;
  const auto is_nearby = [](const Seat& seat) {
    return seat.member.site.address == seat.member.site.scheduler_address;
  };
  const auto nearby = std::ranges::find_if(decision_.seats, is_nearby);
  const int nearest =
      nearby == decision_.seats.end() ? 0 : static_cast<int>(nearby - decision_.seats.begin());
  std::vector<weights_sync> orders(
      places, {generation_, 0, 0, nearest / places, decision_.seats[nearest].own_step});
  for (int rank = workers(); rank-- > 0;) {
    const Seat& seat = decision_.seats[rank];
    if (seat.origin == Origin::peer) continue;
    weights_sync& order = orders[rank % places];
    ++order.holders;
    if (seat.own_step <= decision_.step) order.source_replica = rank / places;
  }
  for (int rank = 0; rank < workers(); ++rank) {
    actions_.push_back(ToDevice{member_at(rank), orders[rank % places]});
  }
}

std::string Setup::awaited() const {
  constexpr std::array duties = {"start a stage", "load the model", "create a communicator id",
                                 "connect to the others", "copy the weights"};
  return name_workers(std::set(awaited_.begin(), awaited_.end())) + " to " +
         duties.at(static_cast<std::size_t>(part_));
}

void Setup::await_all(Part part) {
  part_ = part;
  for (int rank = 0; rank < workers(); ++rank) awaited_.insert(awaited_.end(), rank);
}

bool Setup::arrive(int rank, Instant now) {
  const auto awaited = awaited_.find(rank);
  ensure(awaited != awaited_.end(), "only an awaited rank arrives");
  awaited_.erase(awaited);
  if (awaited_.empty()) since_ = now;
  return awaited_.empty();
}

std::vector<GroupPlan> Setup::groups_of(int rank) const {
  return plan::groups_of(decision_.layout.plans[rank], static_cast<int>(job_.cluster.rings));
}

}  // namespace troupe::scheduler

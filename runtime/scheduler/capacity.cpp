#include "runtime/scheduler/capacity.hpp"

#include "messages/text.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/scheduler/gpus.hpp"
#include "runtime/scheduler/job_shape.hpp"
#include "runtime/scheduler/waits.hpp"

namespace troupe::scheduler {

Capacity::Capacity(const job::Job& job, const job::Facts& facts, const Membership& membership,
                   const Journal& journal)
    : job_(job),
      facts_(facts),
      membership_(membership),
      fewest_workers_(job::fewest_workers(job)),
      wanted_(journal.members.empty() ? job.cluster.workers : journal.wanted_workers) {
  for (const Journal::Entry& entry : journal.members) returning_[entry.member.id] = entry.member;
}

void Capacity::note_memory(const WorkerPlan& plan, const MemoryLimit& limit) {
  plan_ = plan;
  memory_ = limit;
  if (job_.cluster.has_ranges())
    fewest_workers_ = fewest_workers_that_fit(job_, facts_, plan, limit);
}

void Capacity::get_under_way(const Journal& journal) {
  is_under_way_ = true;
  on_gpus_ = journal.on_gpus;
}

bool Capacity::has_quorum(std::int64_t workers) const {
  return workers >= quorum() && missing_helpers().empty() && !lacks_gpus_for_stages();
}

std::optional<WorkerMessage> Capacity::make_room_for(const worker_reg& request,
                                                     Generation generation) {
  if (returning_.contains(request.member.id)) return std::nullopt;
  if (const std::string& role = request.member.role; role != worker_role) {
    const bool has_vacancy =
        membership_.headcount_of(role).all < count_of(job_.cluster.helpers(), role);
    if (has_vacancy || (role == sampler_role && !request.only_if_needed)) return std::nullopt;
    const std::string reason = concat("the job has all its ", printable(role), 's');
    if (request.only_if_needed) return stop_train{generation, ExitStatus::done, reason};
    return worker_refused{reason};
  }
  if (on_gpus_ && request.member.gpus.empty()) {
    return worker_refused{"the job trains on GPUs, and it has none"};
  }
  if (membership_.workers().all < with_spares()) return std::nullopt;
  if (request.only_if_needed) return stop_train{generation, ExitStatus::done, not_needed};
  // It is counted now, and trains once it completes a replica.
  const std::int64_t replica = job_.cluster.replica_size();
  if (const auto obstacle =
          obstacle_to(plan::divide_up(wanted_ + 1, replica) * replica, request.member)) {
    return worker_refused{"the job cannot grow: " + *obstacle};
  }
  ++wanted_;
  return std::nullopt;
}

std::optional<std::string> Capacity::obstacle_to(std::int64_t workers,
                                                 const Member& newcomer) const {
  constexpr std::int64_t most_workers = 100'000;
  const std::int64_t replica = job_.cluster.replica_size();
  if (workers < fewest_workers_ || workers > most_workers || workers % replica != 0) {
    return concat("the number of workers must be from ", fewest_workers_, " to ", most_workers,
                  replica > 1 ? concat(", and a multiple of ", replica) : "");
  }
  const std::int64_t listed = std::ssize(job_.cluster.device);
  if (listed > 1 && workers > listed) {
    return concat("cluster.device lists only ", counted(listed, "device"));
  }
  if (on_gpus_ && job_.cluster.device.front().find(':') == std::string::npos) {
    std::vector<Member> members = {newcomer};
    for (const auto& entry : membership_.entries()) members.push_back(entry.second.member);
    // A process must know from its start whether GPUs are shared.
    const std::int64_t gpus = count_gpus(members);
    if (wanted_ <= gpus && (newcomer.id != 0 ? wanted_ + 1 : workers) > gpus)
      return concat("its hosts have only ", counted(gpus, "GPU"));
  }
  const int replicas = job::mesh_of(job_.cluster, workers).replicas;
  if (memory_.bytes > 0 && replicas > plan_.mesh.replicas &&
      !can_resize(job_, facts_, plan_, replicas, memory_))
    return "the state of so many workers would not fit in memory";
  try {
    shape_of(job_, facts_, static_cast<int>(workers));
  } catch (const InputError& error) {
    return error.what();
  }
  return std::nullopt;
}

Headcounts Capacity::missing_helpers() const {
  Headcounts missing;
  for (const auto& [role, wanted] : job_.cluster.helpers()) {
    // Once it is under way, workers make up for a sampler that is missing.
    const std::int64_t count = wanted - membership_.headcount_of(role).ready;
    if (count > 0 && (role == server_role || !is_under_way_)) missing[role] = count;
  }
  return missing;
}

std::string Capacity::describe_missing(std::int64_t halting) const {
  if (!returning_.empty()) return counted(std::ssize(returning_), "worker") + " to come back";
  const Membership::Headcount workers = membership_.workers();
  std::vector<std::string> parts;
  if (workers.all < quorum()) {
    const bool lacks_memory = is_under_way_ && workers.all >= job::fewest_workers(job_);
    parts.push_back(counted(quorum() - workers.all, "more worker") +
                    (lacks_memory ? ", as the state does not fit in fewer" : ""));
    if (!is_under_way_ && !job_.cluster.hosts.empty())
      parts.back() += " (each must reach the scheduler's port; see their files in logs/)";
  }
  if (workers.ready < std::min(workers.all, quorum())) {
    parts.push_back(counted(workers.all - workers.ready, "worker") + " to open the data");
  }
  for (const auto& [role, count] : missing_helpers())
    parts.push_back(counted(count, "more " + role));
  if (lacks_gpus_for_stages()) parts.emplace_back("a worker with a GPU");
  if (parts.empty()) return counted(halting, "worker") + " to halt";
  const std::set<int> ranks = membership_.missing_launcher_ranks();
  return join(parts, " and ") +
         (ranks.empty() ? "" : " (" + name_numbers("rank", ranks) + " of the launcher)");
}

bool Capacity::lacks_gpus_for_stages() const {
  if (!is_under_way_) return false;  // then it is a mistake, which the layout names
  std::int64_t lacking = 0;
  for (const job::Stage& stage : job::stages_of(job_, fewest_workers_)) {
    if (stage.device.starts_with("cuda")) lacking += stage.workers;
  }
  if (lacking == 0) return false;
  for (const auto& [id, entry] : membership_.entries()) {
    if (entry.is_ready && entry.member.role == worker_role && !entry.member.gpus.empty()) --lacking;
  }
  return lacking > 0;
}

std::optional<events::Staffing> Capacity::take_staffing(Outlook outlook, bool has_had_a_lease) {
  events::Staffing counts{.wanted = job_.cluster.helpers(),
                          .fewest_workers = is_under_way_ ? fewest_workers_ : 0,
                          .has_had_a_lease = has_had_a_lease};
  counts.wanted[worker_role] = with_spares();
  for (auto& [role, count] : counts.wanted) {
    // Servers stay to the end, as a stop has yet to be saved.
    const bool is_ending =
        outlook == Outlook::ends || (outlook == Outlook::stops && role != server_role);
    count = is_ending
                ? 0
                : std::max<std::int64_t>(0, count - membership_.headcount_of(role).volunteers);
  }
  const events::Staffing last = std::exchange(staffing_, counts);
  if (last.ready.empty() && last.lost.empty() && last.left.empty() &&
      last.wanted == counts.wanted && last.fewest_workers == counts.fewest_workers &&
      last.has_had_a_lease == has_had_a_lease) {
    return std::nullopt;
  }
  return events::Staffing{counts.wanted, counts.fewest_workers, last.ready, last.lost,
                          last.left,     has_had_a_lease};
}

}  // namespace troupe::scheduler

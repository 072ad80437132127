// Generations of the trainers that keep their state in tables.
//
// 1. Workers hold nothing that the job cannot do without. While all servers last, it goes on from
//    its history, and the steps that nobody has reported are dealt out again.
// 2. Once a server has gone, all of them go back to a checkpoint, which rank 0 loads.
// 3. The one worker of `hogwild` is its own server. Those of `device_cache` hold rows for a whole
//    pass, but write them back when the user's code throws.

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/control/coordinator.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::control {
namespace {

/// The others hold the state themselves, at least for a whole pass.
bool outlives_workers(const job::Train& train) {
  return train.uses_servers() && train.trainer != job::Trainer::device_cache;
}

bool is_server(const Roster& roster, MemberId member) {
  return roster.find(member)->member.role == server_role;
}

}  // namespace

std::optional<LiveState> Coordinator::live_tables(const std::set<MemberId>& without) {
  const bool loses_server =
      std::ranges::any_of(without, [&](MemberId id) { return is_server(roster_, id); });
  const bool are_whole = job_.train.uses_servers()
                             ? !loses_server &&
                                   (outlives_workers(job_.train) || user_code_threw_) &&
                                   tables_are_live_.value_or(muster_.has_veteran_of(journal_))
                             : without.empty() && muster_.has_veteran_of(journal_);
  if (!are_whole) return std::nullopt;
  for (const StepReport& report : muster_.reported_steps()) history_.hold(report);
  history_.add_held_up_to(history_.timeline().last_step);
  return LiveState{history_.step()};
}

void Coordinator::seat_at_tables(const std::optional<LiveState>& live) {
  std::vector<Seat>& seats = decision_.seats;
  if (job_.train.is_split()) {  // the later stages have the last ranks
    std::ranges::stable_sort(seats, {}, [](const Seat& seat) { return !seat.member.gpus.empty(); });
  }
  for (Seat& seat : seats) seat.origin = live ? Origin::own : Origin::peer;
  tables_are_live_ = live.has_value();
  if (live) return;
  seats.front().origin = Origin::checkpoint;
  history_.drop_held();
}

TablesPlan Coordinator::plan_tables() const {
  TablesPlan tables{job_.cluster.shared_servers, concat(identity_.host, ':', job_.output.string()),
                    identity_.id, history_.held_steps()};
  for (const RankedMember& row : roster_.helper_rows()) {
    const Site& site = row.member.site;
    if (row.member.role != server_role) continue;
    tables.servers.push_back(concat('[', site.address, "]:", site.port));
    for (const RankedMember& worker : roster_.rows()) {
      if (worker.member.site.machine == site.machine || !os::is_loopback(site.address)) continue;
      throw InputError(
          concat(plan::describe(row), " came by loopback, so ", plan::describe(worker),
                 " cannot reach it; give its --scheduler an address that all hosts can"));
    }
  }
  return tables;
}

bool Coordinator::lacks_gpus_for_stages() const {
  if (!is_under_way_) return false;  // then it is a mistake, which the layout names
  std::int64_t lacking = 0;
  for (const job::Stage& stage : job::stages_of(job_, fewest_workers_)) {
    if (stage.device.starts_with("cuda")) lacking += stage.workers;
  }
  if (lacking == 0) return false;
  for (const auto& [id, entry] : roster_.entries()) {
    if (entry.is_ready && entry.member.role == worker_role && !entry.member.gpus.empty()) --lacking;
  }
  return lacking > 0;
}

bool Coordinator::would_lose_tables() const {
  const job::Train& train = job_.train;
  if (!train.uses_tables()) return false;
  return !outlives_workers(train) || train.is_in(job::Mode::geo) ||
         train.trainer == job::Trainer::offload ||
         std::ranges::any_of(roster_.leavers(),
                             [&](const auto& one) { return is_server(roster_, one.first); });
}

}  // namespace troupe::control

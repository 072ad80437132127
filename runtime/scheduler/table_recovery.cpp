#include "runtime/scheduler/table_recovery.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::scheduler {
namespace {

/// The others hold the state themselves, at least for a whole pass.
bool outlives_workers(const job::Train& train) {
  return train.uses_servers() && train.trainer != job::Trainer::device_cache;
}

bool is_server(const Membership& membership, MemberId member) {
  return membership.find(member)->member.role == server_role;
}

}  // namespace

std::optional<LiveState> TableRecovery::live_state(const RecoveryPlanner& recovery,
                                                   const Journal& journal,
                                                   const std::set<MemberId>& without) {
  const bool loses_server =
      std::ranges::any_of(without, [&](MemberId id) { return is_server(membership_, id); });
  const bool are_whole = job_.train.uses_servers()
                             ? !loses_server &&
                                   (outlives_workers(job_.train) || user_code_threw_) &&
                                   tables_are_live_.value_or(recovery.has_member_of(journal))
                             : without.empty() && recovery.has_member_of(journal);
  if (!are_whole) return std::nullopt;
  // A spare may still have reports of steps that a return to a checkpoint has undone.
  if (std::ranges::none_of(journal.members, &Journal::Entry::carries_state))
    loaded_in_ = journal.generation;
  for (const StepReport& report : recovery.reported_steps(journal, loaded_in_))
    history_.hold(report);
  history_.add_held_up_to(history_.timeline().last_step);
  return LiveState{history_.step()};
}

void TableRecovery::seat(std::vector<Seat>& seats, const std::optional<LiveState>& live) {
  if (job_.train.is_split()) {  // the later stages have the last ranks
    std::ranges::stable_sort(seats, {}, [](const Seat& seat) { return !seat.member.gpus.empty(); });
  }
  for (Seat& seat : seats) seat.origin = live ? Origin::own : Origin::peer;
  tables_are_live_ = live.has_value();
  if (live) return;
  seats.front().origin = Origin::checkpoint;
  history_.drop_held();
}

TablesPlan TableRecovery::plan() const {
  TablesPlan tables{job_.cluster.shared_servers, concat(identity_.host, ':', job_.output.string()),
                    identity_.id, history_.held_steps()};
  for (const RankedMember& row : membership_.helper_rows()) {
    const Site& site = row.member.site;
    if (row.member.role != server_role) continue;
    tables.servers.push_back(concat('[', site.address, "]:", site.port));
    for (const RankedMember& worker : membership_.rows()) {
      if (worker.member.site.machine == site.machine || !os::is_loopback(site.address)) continue;
      throw InputError(
          concat(plan::describe(row), " came by loopback, so ", plan::describe(worker),
                 " cannot reach it; give its --scheduler an address that all hosts can"));
    }
  }
  return tables;
}

bool TableRecovery::would_lose_tables() const {
  const job::Train& train = job_.train;
  if (!train.uses_tables()) return false;
  return !outlives_workers(train) || train.is_in(job::Mode::geo) ||
         train.trainer == job::Trainer::offload ||
         std::ranges::any_of(membership_.leavers(),
                             [&](const auto& one) { return is_server(membership_, one.first); });
}

}  // namespace troupe::scheduler

#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "messages/events.hpp"

namespace troupe::scheduler {

/// Which of `cluster.hosts` runs how many of the job's processes.
///
/// 1. A host keeps the members that it has. Each vacancy goes to the host with the fewest for its
///    size, which is its GPUs if it has any.
/// 2. A host that is out of reach keeps its vacancies for when it is back, rather than crowding the
///    others. Only if the job could not go on without them are they given away.
/// 3. Before the job is under way, nothing is dealt until all hosts have answered with their sizes.
class HostAssignment {
 public:
  explicit HostAssignment(int hosts) : hosts_(hosts) {}

  void on(const events::Staffing& staffing) {
    wanted_ = {staffing.wanted, staffing.fewest_workers};
    wanted_.has_had_a_lease = staffing.has_had_a_lease;
    const auto host_of = [this](const Member& member) {
      const int host = member.site.agent;
      return host >= 0 && host < std::ssize(hosts_) ? &hosts_[host] : nullptr;
    };
    for (const Member& member : staffing.left) {
      if (Host* host = host_of(member)) host->members.erase(member.id);
    }
    for (const Member& member : staffing.lost) {
      if (Host* host = host_of(member)) {
        host->members.erase(member.id);
        host->lost.push_back(member);
      }
    }
    for (const Member& member : staffing.ready) {
      if (Host* host = host_of(member)) host->members[member.id] = member;
    }
  }

  void set_size(int host, int gpus) { hosts_.at(host).gpus = gpus; }
  void set_reachable(int host, bool is_reachable) { hosts_.at(host).is_reachable = is_reachable; }
  bool is_reachable(int host) const { return hosts_.at(host).is_reachable; }
  /// Whether the job has had a generation.
  bool is_under_way() const { return wanted_.fewest_workers > 0; }

  /// By host. Each has all its members that are ready, as it may have missed the last, and
  /// those that were lost since then.
  std::vector<events::Staffing> take() {
    std::vector<events::Staffing> by_host;
    by_host.reserve(hosts_.size());
    for (Host& host : hosts_) {
      by_host.push_back(
          {.lost = std::exchange(host.lost, {}), .has_had_a_lease = wanted_.has_had_a_lease});
      for (const auto& entry : host.members) by_host.back().ready.push_back(entry.second);
    }
    for (const auto& [role, wanted] : wanted_.wanted) {
      const std::vector<std::int64_t> counts = deal(role, wanted);
      for (std::size_t host = 0; host < hosts_.size(); ++host)
        by_host[host].wanted[role] = counts[host];
    }
    return by_host;
  }

 private:
  struct Host {
    int gpus = 0;
    bool is_reachable = false;
    std::map<MemberId, Member> members;
    std::vector<Member> lost;
  };

  std::vector<std::int64_t> deal(const std::string& role, std::int64_t wanted) const {
    const std::int64_t fewest = role == worker_role   ? wanted_.fewest_workers
                                : role == server_role ? wanted
                                                      : 0;
    std::vector<std::int64_t> counts(hosts_.size());
    const bool can_begin = is_under_way() || std::ranges::all_of(hosts_, &Host::is_reachable);
    if (wanted == 0 || !can_begin) return counts;
    std::int64_t dealt = 0;
    std::int64_t within_reach = 0;
    const auto give = [&](std::size_t host) {
      ++counts[host];
      ++dealt;
      if (hosts_[host].is_reachable) ++within_reach;
    };
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      for (const auto& member : hosts_[host].members) {
        if (member.second.role == role) give(host);
      }
    }

    const auto emptiest = [&](bool must_be_usable) {
      std::optional<std::size_t> best;
      const auto load_of = [&](std::size_t host) {
        return static_cast<double>(counts[host]) / std::max(1, hosts_[host].gpus);
      };
      for (std::size_t host = 0; host < hosts_.size(); ++host) {
        const Host& one = hosts_[host];
        const bool is_full = role == worker_role && one.gpus > 0 && load_of(host) >= 1;
        if (must_be_usable && (!one.is_reachable || is_full)) continue;
        if (!best || load_of(host) < load_of(*best)) best = host;
      }
      return best;
    };
    while (dealt < wanted) {
      const auto usable = within_reach < fewest ? emptiest(true) : std::nullopt;
      give(usable ? *usable : emptiest(false).value());
    }
    return counts;
  }

  std::vector<Host> hosts_;
  events::Staffing wanted_;
};

}  // namespace troupe::scheduler

#include "runtime/control/postings.hpp"

#include <algorithm>
#include <optional>
#include <utility>

namespace troupe::control {

void Postings::on(const events::Staffing& staffing) {
  wanted_ = {.workers = staffing.workers,
             .samplers = staffing.samplers,
             .fewest_workers = staffing.fewest_workers};
  const auto host_of = [this](const Member& member) {
    const int host = member.site.agent;
    return host >= 0 && host < std::ssize(hosts_) ? &hosts_[host] : nullptr;
  };
  const auto forget = [](std::vector<Member>& news, const Member& member) {
    std::erase_if(news, [&](const Member& other) { return other.id == member.id; });
  };
  for (const Member& member : staffing.left) {
    if (Host* host = host_of(member)) host->members.erase(member.id);
  }
  for (const Member& member : staffing.lost) {
    if (Host* host = host_of(member)) {
      host->members.erase(member.id);
      forget(host->news.ready, member);
      host->news.lost.push_back(member);
    }
  }
  for (const Member& member : staffing.ready) {
    if (Host* host = host_of(member)) {
      host->members[member.id] = member.role != sampler_role;
      host->news.ready.push_back(member);
    }
  }
}

std::vector<events::Staffing> Postings::take() {
  const auto workers = deal(true, wanted_.workers, wanted_.fewest_workers);
  const auto samplers = deal(false, wanted_.samplers, 0);
  std::vector<events::Staffing> by_host;
  for (std::size_t host = 0; host < hosts_.size(); ++host) {
    events::Staffing& own = by_host.emplace_back(std::exchange(hosts_[host].news, {}));
    own.workers = workers[host];
    own.samplers = samplers[host];
  }
  return by_host;
}

std::vector<std::int64_t> Postings::deal(bool workers, std::int64_t wanted,
                                         std::int64_t fewest) const {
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
      if (member.second == workers) give(host);
    }
  }

  const auto emptiest = [&](bool must_be_usable) {
    std::optional<std::size_t> best;
    const auto load_of = [&](std::size_t host) {
      return static_cast<double>(counts[host]) / std::max(1, hosts_[host].gpus);
    };
    for (std::size_t host = 0; host < hosts_.size(); ++host) {
      const Host& one = hosts_[host];
      if (must_be_usable && (!one.is_reachable || (one.gpus > 0 && load_of(host) >= 1))) continue;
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

}  // namespace troupe::control

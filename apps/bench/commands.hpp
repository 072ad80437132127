#pragma once

// What each rank does. Rank 0 prints the results.

#include <functional>

#include "apps/bench/member.hpp"
#include "apps/bench/settings.hpp"
#include "messages/errors.hpp"

namespace troupe::bench {

/// Throws on rank 0, after the last case, if any case was wrong on any rank.
void verify(Member& member, const Settings& settings);
void time_collectives(Member& member, const Settings& settings);
void time_aborts(Member& member, const Settings& settings);

/// Runs this process's rank, which a launcher or an agent has started.
void run_one_of_many(const Settings& settings, const std::function<void(const Placement&)>& run);

/// Deals the ranks to the agents, and prints what they do.
ExitStatus run_on_agents(const Settings& settings);

}  // namespace troupe::bench

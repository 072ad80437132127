#pragma once

#include <functional>

#include "apps/bench/member.hpp"
#include "messages/errors.hpp"

namespace troupe::bench {

/// Runs this process's rank, which a launcher or an agent has started.
void run_one_of_many(const Settings& settings, const std::function<void(const Placement&)>& run);

/// Deals the ranks to the agents, and prints what they do.
ExitStatus run_on_agents(const Settings& settings);

}  // namespace troupe::bench

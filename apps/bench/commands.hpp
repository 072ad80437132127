#pragma once

// What each rank does. Rank 0 prints the results.

#include "apps/bench/member.hpp"
#include "apps/bench/settings.hpp"

namespace troupe::bench {

/// Throws on rank 0, after the last case, if any case was wrong on any rank.
void verify(Member& member, const Settings& settings);
void time_collectives(Member& member, const Settings& settings);
void time_aborts(Member& member, const Settings& settings);

}  // namespace troupe::bench

#pragma once

#include <cstdint>

namespace troupe {

/// Names a process for as long as it lives. Its rank, by contrast, belongs to a generation.
using MemberId = std::uint64_t;

/// Counts the plans of a job, from 1. Ranks, groups and rendezvous keys last for one generation.
using Generation = std::uint32_t;

/// Counts optimizer steps, from 1. State "at step n" has had n steps applied.
using Step = std::int64_t;

}  // namespace troupe

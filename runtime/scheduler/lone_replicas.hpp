#pragma once

// Recovery where replicas step alone, and so are each at a step and in a state of their own.
//
// 1. A replica's workers stay together. If it has lost one of them, it is lost.
// 2. The job goes on from the slowest replica's step, so that no survivor misses a batch.

#include <vector>

#include "messages/protocol.hpp"

namespace troupe::scheduler {

struct LoneReplica {
  Step step = 0;
  Vote vote;                      ///< that of `step`
  std::vector<MemberId> members;  ///< by rank in the replica
};

/// The slowest first. `mesh` matters only for the shape of a replica.
std::vector<LoneReplica> whole_replicas(const std::vector<const state_report*>& reports,
                                        const Mesh& mesh);

/// The steps up to `last` that any of them tells of.
std::vector<StepReport> gather_steps(const std::vector<const state_report*>& reports, Step last);

}  // namespace troupe::scheduler

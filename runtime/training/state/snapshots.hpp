#pragma once

#include <memory>

#include "runtime/training/groups.hpp"
#include "runtime/training/state/replica_state.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::training {

enum class Afterwards { trains_on, rests };

/// One worker's share of a checkpoint, or null if it has none. The replicas of a stage divide its
/// tensors among them, so that each copies and writes only a part. All ranks call it, and then its
/// `fill`. If the state rests, it may not be copied.
std::unique_ptr<worker::Snapshot> take_snapshot(const ReplicaState& state, const Groups& groups,
                                                Afterwards afterwards);

}  // namespace troupe::training

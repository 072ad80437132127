#pragma once

#include "runtime/training/compute/executor.hpp"
#include "runtime/training/replica.hpp"

namespace troupe::training {

/// What lasts for one generation: the groups, and all that depends on this worker's rank. It runs a
/// step up to the vote. Its end leaves the replica's state, and any finished gradients, as they
/// are.
class Membership {
 public:
  Membership(Replica& own, const WorkerPlan& plan, const worker::Connection& connection);
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership();

  void compute_gradients(const worker::Batch& batch, const Instructions& instructions);
  void finish_reductions();
  Vote vote();
  worker::Evaluation evaluate(const Instructions& instructions) {
    return executor_.evaluate(instructions);
  }

  std::vector<Total> losses() const;
  /// Call it after the update; a step that has none ends with its vote.
  void end_step() { probe_.end_step(); }

  watch::Watcher& watcher() { return watcher_; }
  watch::Probe& probe() { return probe_; }
  const Groups& groups() const { return groups_; }
  IdleClock& idle() { return idle_; }
  double idle_share() const { return idle_.share(); }

 private:
  Replica& own_;
  plan::Deal deal_;
  const WorkerPlan plan_;
  IdleClock idle_;
  watch::Watcher watcher_;
  watch::Probe probe_;
  Ballot ballot_;
  Groups groups_;
  Executor executor_;
};

}  // namespace troupe::training

#pragma once

#include <stdexcept>

#include "runtime/engine/engine.hpp"

namespace troupe::control {

/// The job itself has gone wrong, in the same way on every rank.
class JobError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Takes an engine through whole steps. It runs on the device's thread, and in the simulator.
///
/// 1. A rank enters the vote only when all its reductions are complete.
/// 2. State changes only after the vote, so ranks are never more than one step apart.
/// 3. What to do is decided from the vote alone, so all ranks decide alike.
class StepRunner {
 public:
  StepRunner(engine::Engine& engine, job::Job job, Step last_step);

  /// The report's `time` is left to the caller.
  StepReport run(const engine::Batch& batch, const Instructions& instructions);

 private:
  StepOutcome judge(const engine::Vote& vote, Step step) const;
  const engine::Update& update_for(const engine::Vote& vote, Step step);
  bool averages_weights_after(Step step) const;

  engine::Engine& engine_;
  job::Job job_;
  Step last_step_;
  engine::Update update_;
};

}  // namespace troupe::control

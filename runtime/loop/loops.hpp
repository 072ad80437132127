#pragma once

// Jobs whose steps are those of a user's own loop. This header needs no LibTorch.

#include "runtime/engine/trainer.hpp"

namespace troupe::loop {

inline bool is_loop(const job::Job& job) { return job.data.kind == "loop"; }

/// As `engine::inspect`. It runs the loop's function up to its first step, on the CPU.
engine::JobFacts inspect(const job::Job& job);

/// `activity` must outlive it.
std::unique_ptr<engine::Trainer> make_trainer(const job::Job& job, engine::ActivityBoard& activity);

}  // namespace troupe::loop

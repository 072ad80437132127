#pragma once

// Jobs whose steps are those of a loop in the user's C++ program. This header needs no LibTorch.

#include <memory>

#include "runtime/job/facts.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::library {

inline bool is_loop(const job::Job& job) { return job.data.kind == "loop"; }

/// As `training::inspect`. It runs the loop's function up to its first step, on the CPU.
job::Facts inspect_loop(const job::Job& job);

/// `activity` must outlive it.
std::unique_ptr<worker::Trainer> make_loop_trainer(const job::Job& job,
                                                   worker::ActivityBoard& activity);

}  // namespace troupe::library

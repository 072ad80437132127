#pragma once

// The user's step hooks. This header needs no LibTorch.

#include <functional>

#include <troupe/registry.hpp>

#include "messages/state.hpp"
#include "runtime/job/registry.hpp"

namespace troupe::library {

/// What `train.hooks` can name.
job::Registry<Registry::MakeHook>& hook_registry();

/// Throws `InputError` if the job names one that there is not.
void check_hooks(const job::Job& job);

/// Calls the job's hooks in order; null if it has none. Any thread may call it. It throws
/// `models::UserError`.
std::function<void(const StepReport&)> make_hooks(const job::Job& job);

}  // namespace troupe::library

#pragma once

// What a process needs of the user's code. This header needs no LibTorch.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <troupe/registry.hpp>

#include "messages/state.hpp"
#include "runtime/job/facts.hpp"
#include "runtime/job/job.hpp"
#include "runtime/job/registry.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::library {

/// Loads `model.plugin`, if the job has one, and lets it register what it holds. It stays loaded.
/// Throws `InputError`.
void load_plugin(const job::Job& job);

/// What `train.hooks` can name.
job::Registry<Registry::MakeHook>& hook_registry();

/// Throws `InputError` if the job names one that there is not.
void check_hooks(const job::Job& job);

/// Calls the job's hooks in order; null if it has none. Any thread may call it. It throws
/// `models::UserError`.
std::function<void(const StepReport&)> make_hooks(const job::Job& job);

inline bool is_loop(const job::Job& job) { return job.data.kind == "loop"; }

/// As `training::inspect`. It runs the loop's function up to its first step, on the CPU.
job::Facts inspect_loop(const job::Job& job);

/// `activity` must outlive it.
std::unique_ptr<worker::Trainer> make_loop_trainer(const job::Job& job,
                                                   worker::ActivityBoard& activity);

std::vector<std::string> registered_roles();

/// Throws `InputError` if `cluster.roles` names another.
void check_roles(const job::Job& job);

/// A registered role's function, running on a thread of its own.
class RunningRole {
 public:
  /// `on_failure` gets the message of an exception, on that thread.
  RunningRole(const std::string& role, const job::Job& job,
              std::function<void(const std::string&)> on_failure);

  /// Tells the function that the job has ended, and gives it a moment to return.
  void end();

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace troupe::library

#pragma once

// The roles that a program has registered. This header needs no LibTorch.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/job/job.hpp"

namespace troupe::library {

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

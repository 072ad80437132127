#pragma once

// Processes of your own beside the workers, in a program that links troupe::troupe.
// docs/own-loop.md explains them.

#include <chrono>
#include <functional>
#include <string>

#include <troupe/place.hpp>
#include <troupe/settings.hpp>

namespace troupe {

/// This process's. Any thread may ask.
Place own_place();

/// What the function of a registered role has of its job.
class Role {
 public:
  virtual ~Role() = default;

  virtual const Settings& settings() const = 0;
  virtual Place place() const = 0;

  /// Waits until every live process of this role has called it. False if the job has ended.
  [[nodiscard]] virtual bool barrier() = 0;
  /// Sleeps for so long. False, at once, if the job has ended.
  [[nodiscard]] virtual bool wait(std::chrono::duration<double> duration) = 0;
};

/// Lets `cluster.roles` name a role. Each of its processes runs `function` once it has a rank, and
/// an exception from that fails the job. Call this before `troupe::main`.
void register_role(const std::string& name, std::function<void(Role&)> function);

}  // namespace troupe

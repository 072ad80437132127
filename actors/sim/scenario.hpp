#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "actors/sim/stand_in.hpp"
#include "messages/ids.hpp"

namespace troupe::sim {

/// What is left out, the seed picks.
struct ScenarioOptions {
  std::optional<int> workers;
  std::optional<int> stages;
  std::optional<Step> steps;
  std::function<void(const std::string&)> trace;  ///< optional: told of each fault and event
  Bug bug = Bug::none;
  bool has_partition = false;  ///< whatever the seed
  bool steps_alone = false;    ///< the same
};

struct Outcome {
  int faults = 0;
  std::array<int, 2> kills_in_commit{};  ///< with parity, by phase
  std::vector<std::string> violations;
  Generation generations = 0;
  std::int64_t scheduler_messages = 0;
  double scheduler_seconds = 0;  ///< of real time
};

/// Runs a job through one fault or more, at any moment of its start, its steps or a recovery. Then
/// all heals, and the job must end well.
Outcome run_scenario(std::uint64_t seed, const ScenarioOptions& options);

}  // namespace troupe::sim

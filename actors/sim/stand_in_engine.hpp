#pragma once

// What the simulator has in place of tensors.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "actors/sim/fabric.hpp"
#include "runtime/job/facts.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/worker/engine.hpp"

namespace troupe::sim {

/// What the stand-ins of one job share.
struct Shared {
  job::Facts facts;
  Random random;
  std::chrono::microseconds longest_pass{300};
  /// Called by each rank before each step. It may throw, as a model might.
  std::function<void(int rank, Step step)> before_step;

  /// The states that ranks have written, by folder.
  std::map<std::string, std::vector<std::uint64_t>> disk;
  int failing_writes = 0;  ///< how many of the next do

  /// What must never happen, and did.
  std::vector<std::string> violations;
};

inline constexpr const char* full_disk = "No space left on device";

/// A state is a hash of the samples of each step applied, and of a flavour that each generation has
/// of its own, as two layouts give other last bits. So a step that is lost, repeated, half applied
/// or from another history shows.
inline constexpr std::uint64_t initial_state = 1;
std::uint64_t state_after(std::uint64_t state, const plan::Slice& batch, std::uint32_t flavour);

/// A step's loss is its flavour, and an evaluation's is this, so that the history shows both.
double loss_of_evaluating(std::uint64_t state);

/// The parts of a process that its engine uses.
struct Hardware {
  Fiber& fiber;
  Fiber& writer;
  Port& port;
};

std::unique_ptr<worker::Engine> make_stand_in_engine(Shared& shared, Hardware own);

}  // namespace troupe::sim

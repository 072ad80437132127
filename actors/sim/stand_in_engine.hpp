#pragma once

// What the simulator has in place of tensors and transports.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "actors/sim/fibers.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/plan/timeline.hpp"

namespace troupe::sim {

/// What the stand-in engines of one job share.
struct Fabric {
  /// A collective or a transfer: complete when enough ranks have added their part.
  struct Meeting {
    int arrived = 0;
    std::uint64_t sum = 0;
    std::vector<Fiber*> waiting;
  };

  engine::JobFacts facts;
  Random random;
  std::chrono::microseconds longest_pass{1000};
  /// Called by each rank before each step. It may throw, as a model might.
  std::function<void(int rank, Step step)> before_step;

  /// By group, by lane within it, and by number within that.
  std::map<std::tuple<std::int64_t, int, std::int64_t>, Meeting> meetings;
  bool has_lost_a_peer = false;
  std::map<int, std::uint64_t> states;  ///< by rank

  /// Makes every wait fail, as transports do when a process dies.
  void lose_a_peer();
};

/// Its state is a hash of the samples of each step applied, so a step or a sample that is lost,
/// repeated or half applied shows.
std::unique_ptr<engine::Engine> make_stand_in_engine(Fabric& fabric, Fiber& fiber);

/// The state of every stand-in engine after a whole run, whatever the layout.
std::uint64_t state_after(const plan::Timeline& timeline);

}  // namespace troupe::sim

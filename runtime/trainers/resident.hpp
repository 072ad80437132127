#pragma once

#include "runtime/trainers/lane.hpp"

namespace troupe::trainers {

/// Steps a lane's variables where they are, on its device. Their tables are only its store.
class Resident {
 public:
  Resident(const Workshop& shop, Lane& lane, tables::Client& client);

  /// Takes the values of the tables that the lane follows, and the optimizer's state.
  void load(tables::Client& client);
  void store(tables::Client& client) const;
  /// With the lane's gradients. `used` goes by `Lane::held`.
  void step(const Vote& vote, Step step, const std::vector<bool>& used);

 private:
  const Workshop& shop_;
  Lane& lane_;
  engine::Optimizer optimizer_;
  std::vector<std::optional<std::size_t>> trained_;  ///< the optimizer's index, by `Lane::held`
};

}  // namespace troupe::trainers

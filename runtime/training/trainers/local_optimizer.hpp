#pragma once

#include "runtime/training/optim/optimizer.hpp"
#include "runtime/training/trainers/model_copy.hpp"

namespace troupe::training {

/// Steps a copy's variables where they are, on its device. Their tables are only its store.
class LocalOptimizer {
 public:
  LocalOptimizer(const TableContext& context, ModelCopy& copy, tables::Client& client);

  /// Takes the values of the tables that the copy follows, and the optimizer's state.
  void load(tables::Client& client);
  void store(tables::Client& client) const;
  /// With the copy's gradients. `used` goes by `ModelCopy::held`.
  void step(const Vote& vote, Step step, const std::vector<bool>& used);

 private:
  const TableContext& context_;
  ModelCopy& copy_;
  Optimizer optimizer_;
  std::vector<std::optional<std::size_t>>
      trained_;  ///< the optimizer's index, by `ModelCopy::held`
};

}  // namespace troupe::training

#pragma once

// How a table's values take a gradient. The formulas are PyTorch's.

#include <span>

#include "runtime/job/sections/optimizer.hpp"

namespace troupe::tables {

enum class Method : std::uint8_t {
  none,  ///< the values change only when they are written
  sgd,
  adam,
  adamw,
  adagrad,
  sums,  ///< data norm's three rows, to which a push adds
};

struct Rule {
  Method method = Method::none;
  job::OptimizerOptions options;
  // Of `sums`.
  double decay = 1;
  double scale = -1;  ///< negative for none

  /// How many floats of state each value has.
  std::size_t slots() const;
  /// Their names, which are PyTorch's.
  std::vector<std::string> slot_names() const;
  bool is_trained() const { return method != Method::none && method != Method::sums; }
  /// Sets all of `state` to what it is before any step.
  void reset(std::span<float> state) const;
};

/// One step, of a dense table or of a sparse one's row.
struct Stride {
  float gradient_scale = 1;
  float rate = 0;
  double number = 1;  ///< counts these values' own steps, from 1
};

/// `state` has each slot's floats together.
void step(const Rule& rule, const Stride& stride, std::span<float> values, const float* gradient,
          float* state);

}  // namespace troupe::tables

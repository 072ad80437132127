#pragma once

#include <vector>

#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/job/job.hpp"
#include "runtime/models/state.hpp"

namespace troupe::engine {

/// Where a run's first values come from: `model.init`, or draws keyed by the seed and each name.
class InitialWeights {
 public:
  /// Throws `InputError` if `model.init` cannot be read.
  explicit InitialWeights(const job::Job& job);

  /// Throws `InputError` unless the file and the whole model's variables fit each other.
  void check(const std::vector<models::Variable*>& variables) const;

  /// The whole first value of a variable, on the CPU.
  at::Tensor value_of(const models::Variable& variable) const;

 private:
  bool is_drawn(const std::string& name) const;

  const job::Job& job_;
  checkpoint::TensorMap stored_;
};

}  // namespace troupe::engine

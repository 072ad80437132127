#pragma once

#include "runtime/models/state.hpp"

namespace troupe::models {

/// The rows of `table` that `indices` name. Its backward pass adds to just those rows of the
/// table's gradient, where autograd would first make a whole table of mostly zeros.
at::Tensor embed(const at::Tensor& indices, Parameter& table);

}  // namespace troupe::models

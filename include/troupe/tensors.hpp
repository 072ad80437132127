#pragma once

#include <functional>
#include <map>
#include <string>

#include <ATen/core/Tensor.h>

namespace troupe {

/// A sample, a batch, or what goes from one layer to the next.
using NamedTensors = std::map<std::string, at::Tensor, std::less<>>;

}  // namespace troupe

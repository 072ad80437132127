#pragma once

#include <cstddef>
#include <span>

#include "runtime/comm/buffer.hpp"

namespace troupe::comm {

/// How elements combine.
struct Reducer {
  DataType type = DataType::float32;
  Reduction reduction = Reduction::sum;
  int divisor = 1;  ///< of an average

  /// Combines `bytes` of two sources or more, from the first source to the last, with the widest
  /// vectors that this processor has. 16-bit floats are combined as float32 and rounded once.
  /// `output` may be one of the sources.
  void operator()(std::span<const std::byte* const> sources, std::byte* output,
                  std::size_t bytes) const;
};

}  // namespace troupe::comm

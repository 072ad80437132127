#pragma once

// Numbers in fewer bits, a block at a time. An integer format scales each block by its largest
// magnitude. A NaN or an infinity leaves its block with no finite value there.

#include <ATen/core/Tensor.h>

#include "runtime/job/sections/train.hpp"

namespace troupe::training {

inline constexpr std::int64_t block_elements = 64;

/// From rows of `block_elements` float32s to as many rows of bytes.
at::Tensor encode(job::Wire wire, const at::Tensor& blocks);
at::Tensor decode(job::Wire wire, const at::Tensor& rows);

}  // namespace troupe::training

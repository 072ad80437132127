#pragma once

// The sources whose samples are the rows of whole arrays.

#include "runtime/data/source.hpp"

namespace troupe::data {

/// `idx`: a file of images, as `input`, and one of labels, as `target`. Bytes become 0 to 1.
Sources open_idx(const job::Job& job);

/// `tensors`: a safetensors file of named tensors, with one sample for each first index.
Sources open_tensors(const job::Job& job);

}  // namespace troupe::data

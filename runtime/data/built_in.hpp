#pragma once

// The sources that `data.kind` can name.

#include "runtime/data/source.hpp"

namespace troupe::data {

/// `idx`: a file of images, as `input`, and one of labels, as `target`. Bytes become 0 to 1.
Sources open_idx(const job::Job& job);

/// `tensors`: a safetensors file of named tensors, with one sample for each first index.
Sources open_tensors(const job::Job& job);

/// The data kind `images`. docs/data.md lists its fields.
Sources open_images(const job::Job& job);

/// The data kinds `csv` and `slots`. docs/data.md lists their fields.
Sources open_records(const job::Job& given);

/// `text`: runs of tokens as `input`, with the token after each as `target`.
Sources open_text(const job::Job& job);

}  // namespace troupe::data

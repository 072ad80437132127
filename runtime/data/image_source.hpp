#pragma once

#include "runtime/data/source.hpp"

namespace troupe::data {

/// The data kind `images`. docs/data.md lists its fields.
Sources open_images(const job::Job& job);

}  // namespace troupe::data

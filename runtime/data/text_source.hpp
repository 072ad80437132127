#pragma once

#include "runtime/data/source.hpp"

namespace troupe::data {

/// `text`: runs of tokens as `input`, with the token after each as `target`.
Sources open_text(const job::Job& job);

}  // namespace troupe::data

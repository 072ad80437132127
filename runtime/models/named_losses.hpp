#pragma once

#include "runtime/models/loss.hpp"

namespace troupe::models {

/// The weighted sum of `train.losses`. Each is reported as `NAME.loss`, and its metrics likewise.
std::unique_ptr<Loss> make_named_losses(const job::Job& job);

}  // namespace troupe::models

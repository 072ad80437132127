#pragma once

#include "runtime/models/loss.hpp"

namespace troupe::models {

/// The weighted sum of `train.losses`. Its metrics are `NAME.loss`, `NAME.auc` and so on.
std::unique_ptr<Loss> make_named_losses(const job::Job& job);

}  // namespace troupe::models

#pragma once

#include "runtime/training/compute/link.hpp"

namespace troupe::training {

/// Makes backward passes leave the gradients of what another stage sent in `gradients`, which must
/// outlive them. Unlike leaves, the tensors may still be changed in place.
void catch_gradients(const Delivery& delivery, NamedTensors& gradients);

}  // namespace troupe::training

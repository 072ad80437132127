#pragma once

#include "runtime/data/images/catalog.hpp"

namespace troupe::data::images {

/// Finds most broken images before training, at far less than the cost of decoding all: only a file
/// that does not start and end as an image does is decoded. Throws `InputError`, which names them.
void screen(const Catalog& catalog);

}  // namespace troupe::data::images

#pragma once

#include <troupe/registry.hpp>

/// Registers the data set, the model, the loss and the hook that job.toml names.
void register_spirals(troupe::Registry& registry);

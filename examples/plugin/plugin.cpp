#include <troupe/plugin.hpp>

#include "../own_model/spirals.hpp"

TROUPE_PLUGIN(registry) { register_spirals(registry); }

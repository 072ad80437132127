#include "messages/version.hpp"

namespace troupe {

std::string version() { return TROUPE_VERSION; }

}  // namespace troupe

#pragma once

#include <cstddef>

namespace troupe::tests {

/// All that this thread has asked of `operator new`, whether or not it was freed again.
std::size_t bytes_allocated();

}  // namespace troupe::tests

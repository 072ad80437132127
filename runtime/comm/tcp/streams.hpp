#pragma once

#include <map>

#include "runtime/comm/backend.hpp"
#include "runtime/net/gateway.hpp"

namespace troupe::comm::tcp {

/// A connection to each other rank, by rank. Each rank calls those before it.
std::map<int, net::Stream> connect_streams(const GroupOptions& options, net::Gateway& gateway,
                                           Clock::time_point deadline);

}  // namespace troupe::comm::tcp

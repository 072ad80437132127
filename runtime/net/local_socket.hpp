#pragma once

// Two processes of one user on one host need no TLS, and no gateway's thread between them. So the
// two ends of a channel, who already know each other to have the key, may look for a local socket
// to use in its place, and share slots of memory. Each makes its call at the same point of their
// conversation. If they are on different hosts, the channel stays as it is.

#include "runtime/net/channel.hpp"

namespace troupe::net {

/// Both give whether the channel has changed its socket.
bool offer_local_socket(Channel& channel);
bool take_local_socket(Channel& channel);

}  // namespace troupe::net

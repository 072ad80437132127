#pragma once

// Ranks of cluster-bench on agents' hosts.

#include <functional>
#include <string>

#include "runtime/net/channel.hpp"

namespace troupe::cluster {

inline constexpr const char* bench_service = "agent for cluster-bench";

/// An agent's side. For each connection it runs the cluster-bench that lies beside this program,
/// with the arguments that it is sent and its own key, until that ends or the connection does.
std::function<void(net::Link)> serve_bench(const std::string& key_file);

/// Passes on what the rank prints, and returns its exit status. Throws `PeerError`.
int run_bench_on(net::Channel& agent, const net::Channel::Words& arguments,
                 const std::function<void(const std::string&)>& print);

}  // namespace troupe::cluster

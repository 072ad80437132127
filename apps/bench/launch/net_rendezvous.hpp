#pragma once

#include <mutex>
#include <string>

#include "runtime/comm/rendezvous.hpp"
#include "runtime/net/channel.hpp"

namespace troupe::bench {

/// Keeps a rendezvous behind that gateway, for as long as it lasts. Returns where it listens.
os::Endpoint host_rendezvous(net::Gateway& gateway, const os::Endpoint& place);

/// A rendezvous that another process, or this one, hosts.
class NetRendezvous final : public comm::Rendezvous {
 public:
  /// Waits for the host. Throws `net::Refusal` or `PeerError`.
  NetRendezvous(net::Gateway& gateway, const os::Endpoint& host, net::Seconds timeout);

  const net::Link& link() const { return channel_.link(); }

  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key, comm::Clock::time_point deadline,
                  const std::stop_token& stop) override;

 private:
  net::Channel::Words ask(const net::Channel::Words& request);

  std::mutex mutex_;
  net::Channel channel_;
};

}  // namespace troupe::bench

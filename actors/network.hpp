#pragma once

#include <chrono>
#include <functional>
#include <set>
#include <string>
#include <thread>

#include <caf/actor_system.hpp>

#include "actors/config.hpp"
#include "actors/interfaces.hpp"
#include "runtime/net/gateway.hpp"

namespace troupe::actors {

inline constexpr const char* scheduler_service = "scheduler";
inline constexpr const char* agent_service = "agent";

/// A process's actor system, behind its gateway. CAF itself opens no socket: it is only ever handed
/// connections whose peers have shown the key.
class Network {
 public:
  /// `configure` may add actor types for others to spawn.
  explicit Network(const net::Key& key,
                   const std::function<void(caf::actor_system_config&)>& configure = nullptr);

  caf::actor_system& system() { return system_; }
  net::Gateway& gateway() { return gateway_; }

  /// A service for the gateway: whoever connects gets this actor.
  template <class Handle>
  std::function<void(net::Link)> offer(const Handle& actor) {
    return [this, actor](net::Link link) {
      accept(std::move(link), caf::actor_cast<caf::strong_actor_ptr>(actor),
             system_.message_types<Handle>());
    };
  }

  /// The actor that is offered at the other end. It blocks for a moment. Throws `PeerError`, or
  /// `net::Refusal` if that actor is of another type.
  template <class Handle>
  Handle meet(net::Link link) {
    return caf::actor_cast<Handle>(meet(std::move(link), system_.message_types<Handle>()));
  }

 private:
  struct NetworkConfig : Config {
    explicit NetworkConfig(const std::function<void(caf::actor_system_config&)>& configure);
  };

  void accept(net::Link link, caf::strong_actor_ptr actor, std::set<std::string> interface);
  caf::strong_actor_ptr meet(net::Link link, const std::set<std::string>& interface);

  NetworkConfig config_;
  caf::actor_system system_{config_};
  net::Gateway gateway_;
};

/// An actor in another process, and the two ends of the connection to it.
template <class Handle>
struct Contact {
  Handle actor;
  std::string own_address;
  std::string peer_address;
};

/// Blocks, and tries again until `timeout` has passed. `log` hears once that it has to wait.
/// Throws `net::Refusal` or `PeerError`.
template <class Handle>
Contact<Handle> find_actor(Network& network, const os::Endpoint& endpoint,
                           const std::string& service, net::Seconds timeout,
                           const std::function<void(const std::string&)>& log = nullptr) {
  const auto start = std::chrono::steady_clock::now();
  const auto left = [&] { return timeout - (std::chrono::steady_clock::now() - start); };
  for (net::Seconds limit = timeout;; limit = std::max<net::Seconds>(left(), net::Seconds(1))) {
    net::Link link = network.gateway().await(endpoint, service, limit, log);
    Contact<Handle> contact{Handle(), link.own_address, link.peer_address};
    try {
      contact.actor = network.meet<Handle>(std::move(link));
      return contact;
    } catch (const PeerError&) {  // it has ended just now, or still has an old connection of ours
      if (left() <= net::Seconds::zero()) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

}  // namespace troupe::actors

#include "actors/network.hpp"

#include <thread>

#include <caf/io/middleman.hpp>
#include <caf/scoped_actor.hpp>

#include "actors/shell.hpp"
#include "messages/text.hpp"

namespace troupe::actors {

NetworkConfig::NetworkConfig() { load<caf::io::middleman>(); }

Endpoint listen(caf::actor_system& system, const scheduler_actor& scheduler, Endpoint endpoint) {
  const auto port =
      system.middleman().publish(scheduler, endpoint.port, endpoint.host.c_str(), /*reuse=*/true);
  if (!port) {
    throw InputError(concat("cannot listen on ", endpoint.to_string(),
                            ": the port is in use, or not open to this user"));
  }
  endpoint.port = *port;
  return endpoint;
}

scheduler_actor connect(caf::actor_system& system, const Endpoint& endpoint,
                        std::chrono::duration<double> patience,
                        const std::function<void(const std::string&)>& log) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds pause{100};
  const auto deadline = Clock::now() + as_timespan(patience);
  const caf::scoped_actor self(system);
  for (int attempt = 0; Clock::now() < deadline; ++attempt) {
    if (attempt == 1) log("waiting for a scheduler at " + endpoint.to_string());
    caf::strong_actor_ptr found;
    std::set<std::string> interface;
    // `middleman::remote_actor` makes this same request, but would wait for ever on a frozen peer.
    self->request(system.middleman().actor_handle(), as_timespan(deadline - Clock::now() + pause),
                  caf::connect_atom::value, endpoint.host, endpoint.port)
        .receive(
            [&](const caf::node_id& /*node*/, caf::strong_actor_ptr& actor,
                std::set<std::string>& messages) {
              found = std::move(actor);
              interface = std::move(messages);
            },
            [&](const caf::error& /*error*/) { std::this_thread::sleep_for(pause); });
    if (!found) continue;
    if (!system.assignable(interface, system.message_types<scheduler_actor>())) {
      throw PeerError(endpoint.to_string() + " is not a scheduler of this version of Troupe");
    }
    return caf::actor_cast<scheduler_actor>(found);
  }
  throw PeerError(concat("no scheduler answered at ", endpoint.to_string(), " within ",
                         patience.count(), " s"));
}

}  // namespace troupe::actors

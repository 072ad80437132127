#include "actors/network.hpp"

#include <algorithm>
#include <random>

#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>
#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

namespace troupe::actors {
namespace {

/// CAF files what it offers under a port, which we have none of.
constexpr std::uint16_t no_port = 1;
constexpr std::chrono::seconds time_to_meet{10};

/// CAF makes a node's id of the pid and the hardware, which two containers can share. This module
/// replaces it by a random one, after the middleman has set it and before any actor exists.
class RandomNodeId : public caf::actor_system::module {
 public:
  explicit RandomNodeId(caf::actor_system& system) : system_(system) {}
  static module* make(caf::actor_system& system, caf::detail::type_list<> /*options*/) {
    return new RandomNodeId(system);
  }

  void init(caf::actor_system_config& /*config*/) override {
    std::random_device entropy;
    caf::node_id::default_data::host_id_type host{};
    std::ranges::generate(host, std::ref(entropy));
    const_cast<caf::node_id&>(system_.node()) = caf::make_node_id(1, host);
  }
  void start() override {}
  void stop() override {}
  id_t id() const override { return opencl_manager; }  // a slot that is free
  void* subtype_ptr() override { return this; }

 private:
  caf::actor_system& system_;
};

caf::actor broker_of(caf::actor_system& system) {
  return system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
}

/// CAF 0.17 keeps its helper for remote spawns on a node after the connection has closed, and then
/// makes no new one. So no spawn on a node that has come back would ever be answered.
void forget_lost_nodes(caf::actor_system& system) {
  system.middleman().backend().post([broker = broker_of(system)] {
    auto& state = *caf::actor_cast<caf::io::basp_broker*>(broker);
    std::erase_if(state.spawn_servers, [&](const auto& entry) {
      if (state.instance.tbl().lookup(entry.first)) return false;
      caf::anon_send_exit(entry.second, caf::exit_reason::user_shutdown);
      return true;
    });
  });
}

caf::io::scribe_ptr scribe_for(caf::actor_system& system, net::Link link) {
  forget_lost_nodes(system);
  return system.middleman().backend().new_scribe(link.socket.release());
}

}  // namespace

Network::NetworkConfig::NetworkConfig(
    const std::function<void(caf::actor_system_config&)>& configure) {
  load<caf::io::middleman>();
  load<RandomNodeId>();
  if (configure) configure(*this);
}

Network::Network(const net::Key& key,
                 const std::function<void(caf::actor_system_config&)>& configure)
    : config_(configure), gateway_(key) {
  broker_of(system_);  // made on first use, which must not be on two threads at once
}

void Network::accept(net::Link link, caf::strong_actor_ptr actor, std::set<std::string> interface) {
  caf::anon_send(broker_of(system_), caf::publish_atom::value, scribe_for(system_, std::move(link)),
                 no_port, std::move(actor), std::move(interface));
}

caf::strong_actor_ptr Network::meet(net::Link link, const std::set<std::string>& interface) {
  const std::string peer = link.peer_address;
  caf::strong_actor_ptr found;
  std::set<std::string> offered;
  const caf::scoped_actor self(system_);
  self->request(broker_of(system_), time_to_meet, caf::connect_atom::value,
                scribe_for(system_, std::move(link)), no_port)
      .receive(
          [&](const caf::node_id& /*node*/, caf::strong_actor_ptr& actor,
              std::set<std::string>& messages) {
            found = std::move(actor);
            offered = std::move(messages);
          },
          [](const caf::error& /*error*/) {});
  if (!found) throw PeerError("the connection to " + peer + " closed");
  if (!system_.assignable(offered, interface)) {
    throw net::Refusal(peer + " runs another build of Troupe, with other messages");
  }
  return found;
}

}  // namespace troupe::actors

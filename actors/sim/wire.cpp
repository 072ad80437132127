#include "actors/sim/wire.hpp"

#include <utility>

#include <caf/actor_proxy.hpp>
#include <caf/make_actor.hpp>

namespace troupe::sim {

class Wire::Proxy : public caf::actor_proxy {
 public:
  Proxy(caf::actor_config& config, std::weak_ptr<Wire> wire, Direction direction,
        caf::strong_actor_ptr actor)
      : actor_proxy(config),
        wire_(std::move(wire)),
        direction_(direction),
        actor_(std::move(actor)) {}

  using actor_proxy::enqueue;
  void enqueue(caf::mailbox_element_ptr mail, caf::execution_unit* /*host*/) override {
    if (const auto wire = wire_.lock(); wire && actor_) {
      wire->carry(direction_, {actor_, std::move(mail)});
    }
  }

  void kill_proxy(caf::execution_unit* host, caf::error reason) override {
    actor_ = nullptr;
    cleanup(std::move(reason), host);
  }

 private:
  std::weak_ptr<Wire> wire_;
  Direction direction_;
  caf::strong_actor_ptr actor_;
};

Wire::Wire(caf::actor_system& system, FiberQueue& timers, Random& random, const Reach& reach,
           std::int64_t& messages)
    : system_(system), timers_(timers), random_(random), reach_(reach), messages_(messages) {}

actors::scheduler_actor Wire::proxy_of(const actors::scheduler_actor& scheduler) {
  return proxy_of(scheduler, to_scheduler);
}

template <class Handle>
Handle Wire::proxy_of(const Handle& actor, Direction direction) {
  const auto real = caf::actor_cast<caf::strong_actor_ptr>(actor);
  caf::strong_actor_ptr& proxy = streams_[direction].proxies[real];
  if (!proxy) {
    caf::actor_config config;
    proxy = caf::make_actor<Proxy, caf::strong_actor_ptr>(system_.next_actor_id(), system_.node(),
                                                          &system_, config, weak_from_this(),
                                                          direction, real);
  }
  return caf::actor_cast<Handle>(proxy);
}

void Wire::carry(Direction direction, Packet packet) {
  if (is_closed_) return;
  ++messages_;
  if (direction == to_scheduler) {
    using actors::device_actor, actors::worker_actor;
    const caf::type_erased_tuple& content = packet.mail->content();
    caf::strong_actor_ptr sender = proxy_of(packet.mail->sender, to_worker);
    if (content.match_elements<worker_reg, worker_actor, device_actor>()) {
      device_ = content.get_as<device_actor>(2);
      packet.mail = caf::make_mailbox_element(
          nullptr, caf::make_message_id(), {}, content.get_as<worker_reg>(0),
          proxy_of(content.get_as<worker_actor>(1), to_worker), proxy_of(device_, to_worker));
    }
    packet.mail->sender = std::move(sender);
  }
  streams_[direction].packets.push_back(std::move(packet));
  move(direction);
}

void Wire::close() {
  if (std::exchange(is_closed_, true)) return;
  for (Stream& stream : streams_) stream.packets.emplace_back();
  resume();
}

void Wire::resume() {
  move(to_scheduler);
  move(to_worker);
}

void Wire::move(Direction direction) {
  Stream& stream = streams_[direction];
  if (stream.packets.empty() || reach_.is_cut || std::exchange(stream.is_moving, true)) return;
  timers_.after(up_to(reach_.longest_delay, random_),
                [wire = shared_from_this(), direction] { wire->deliver(direction); });
}

void Wire::deliver(Direction direction) {
  Stream& stream = streams_[direction];
  stream.is_moving = false;
  if (reach_.is_cut) return;
  for (std::size_t count = random_() % stream.packets.size() + 1; count > 0; --count) {
    Packet packet = std::move(stream.packets.front());
    stream.packets.pop_front();
    if (packet.receiver) {
      packet.receiver->enqueue(std::move(packet.mail), nullptr);
      continue;
    }
    // Whoever this stream leads to learns that the actors at its other end are gone.
    for (const auto& entry : std::exchange(streams_[1 - direction].proxies, {})) {
      static_cast<Proxy*>(entry.second->get())
          ->kill_proxy(nullptr, caf::exit_reason::remote_link_unreachable);
    }
  }
  move(direction);
}

}  // namespace troupe::sim

#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>

#include <caf/actor_system.hpp>
#include <caf/mailbox_element.hpp>

#include "actors/interfaces.hpp"
#include "actors/sim/fibers.hpp"

namespace troupe::sim {

/// What a process's network is like now. Its wires and its transports both obey it.
struct Reach {
  bool is_cut = false;  ///< nothing passes, and nothing is lost
  std::chrono::microseconds longest_delay{200};
};

/// A connection between a worker's process and a scheduler's, as TCP makes it: late, but in order.
/// Each side holds proxies of the other's actors, which go down when it closes.
class Wire : public std::enable_shared_from_this<Wire> {
 public:
  /// `messages` counts all that it carries.
  Wire(caf::actor_system& system, FiberQueue& timers, Random& random, const Reach& reach,
       std::int64_t& messages);

  /// For the worker to use.
  actors::scheduler_actor proxy_of(const actors::scheduler_actor& scheduler);
  /// The device that the worker has registered, if it has yet.
  const actors::device_actor& device() const { return device_; }

  /// What was sent before arrives first.
  void close();
  /// To be called when a cut has healed.
  void resume();

 private:
  class Proxy;
  enum Direction { to_scheduler, to_worker };

  /// With no receiver, the end of the connection.
  struct Packet {
    caf::strong_actor_ptr receiver;
    caf::mailbox_element_ptr mail;
  };

  struct Stream {
    std::deque<Packet> packets;
    bool is_moving = false;
    std::map<caf::strong_actor_ptr, caf::strong_actor_ptr> proxies;  ///< of its receivers
  };

  template <class Handle>
  Handle proxy_of(const Handle& actor, Direction direction);
  void carry(Direction direction, Packet packet);
  void move(Direction direction);
  void deliver(Direction direction);

  caf::actor_system& system_;
  FiberQueue& timers_;
  Random& random_;
  const Reach& reach_;
  std::int64_t& messages_;
  std::array<Stream, 2> streams_;
  actors::device_actor device_;
  bool is_closed_ = false;
};

}  // namespace troupe::sim

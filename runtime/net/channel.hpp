#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/net/gateway.hpp"
#include "runtime/net/shared_slots.hpp"
#include "runtime/os/files.hpp"

namespace troupe::net {

/// The bulk channel: large bytes that are not collectives, on a connection of their own, so that
/// they never stand in the way of a heartbeat. Calls block, and throw `PeerError` if the peer has
/// gone or does nothing for too long.
class Channel {
 public:
  using Words = std::vector<std::string>;

  Channel(Link link, Seconds timeout) : link_(std::move(link)), timeout_(timeout) {}

  /// It is asked now and then during a wait, and ends the wait with true.
  void cancel_when(std::function<bool()> condition) { is_cancelled_ = std::move(condition); }
  const Link& link() const { return link_; }
  /// Changes to another socket that leads to the same peer. Nothing may be under way.
  void go_local(os::Descriptor socket, std::optional<SharedSlots> shared_slots);

  void write(std::span<const std::byte> bytes);
  void read(std::span<std::byte> bytes);

  /// A request or an answer. Together the words may have 1 MiB.
  void send(const Words& words);
  Words receive();

  /// These pack and unpack a message in place: in a shared slot, if one is free. The bytes are
  /// aligned for any number.
  void send_in_place(std::size_t size, const std::function<void(std::span<std::byte>)>& pack);
  void receive_in_place(std::size_t longest,
                        const std::function<void(std::span<const std::byte>)>& unpack);

  /// Both also throw `std::system_error`, naming the file. The receiver syncs it.
  void send_file(const os::Path& file);
  void receive_file(const os::Path& file);

 private:
  void throw_if_cancelled() const;
  void wait_for(short event) const;
  void write_number(std::uint64_t number) { write(std::as_bytes(std::span(&number, 1))); }
  std::uint64_t read_number();

  Link link_;
  Seconds timeout_;
  std::function<bool()> is_cancelled_;
  std::optional<SharedSlots> shared_slots_;
  std::vector<std::byte> sent_;      ///< for bytes that are in no slot
  std::vector<std::byte> received_;  ///< the same
};

/// A gateway's service that gives each connection a thread. What `serve` throws only closes that.
std::function<void(Link)> on_own_thread(std::function<void(Channel&)> serve, Seconds timeout);

}  // namespace troupe::net

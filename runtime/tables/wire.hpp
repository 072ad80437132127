#pragma once

// Requests and replies as bytes: their fields as they lie in memory, in one message.

#include "runtime/net/channel.hpp"
#include "runtime/tables/protocol.hpp"

namespace troupe::tables {

inline constexpr std::size_t longest_message = std::size_t{4} << 30;

/// One end of a connection. Calls throw `PeerError`, also for bytes that are no message.
class Wire {
 public:
  explicit Wire(net::Channel& channel) : channel_(channel) {}

  void send(const Request& request);
  void send(const Reply& reply);
  Request receive_request();
  Reply receive_reply();

 private:
  template <class Message>
  void write(const Message& message);
  template <class Message>
  Message read();

  net::Channel& channel_;
};

}  // namespace troupe::tables

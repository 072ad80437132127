#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "runtime/comm/backend.hpp"

namespace troupe::comm::gloo {

inline constexpr std::chrono::milliseconds an_instant{1};

/// Bytes on their way to or from one peer.
class Transfer {
 public:
  virtual ~Transfer() = default;

  /// Blocks until it is complete. False if its connection closed or it was interrupted first.
  virtual bool wait() = 0;
  /// As `wait`, also after an interruption. If `limit` passes, Gloo closes every connection.
  virtual bool wait_or_close(std::chrono::milliseconds limit) = 0;
  /// Wakes `wait`, from any thread. Closing a connection is not enough: Gloo forgets to wake a
  /// transfer that is partly done.
  virtual void interrupt() = 0;
};

/// Gloo's connections from one rank to all the others, reached through LibTorch. Transfers between
/// two ranks match by tag and then by order. Any thread may make any call.
class Wire {
 public:
  /// Never matched, so that `close` can use it.
  static constexpr int reserved_tag = 0;

  virtual ~Wire() = default;

  /// Null if the connection to `peer` is closed.
  virtual std::unique_ptr<Transfer> send(int peer, int tag, const void* data,
                                         std::size_t bytes) = 0;
  virtual std::unique_ptr<Transfer> recv(int peer, int tag, void* data, std::size_t bytes) = 0;
  /// Closes every connection. Gloo touches no buffer afterwards.
  virtual void close() = 0;
};

/// Listens on `options.address` alone, and connects to every other rank.
std::unique_ptr<Wire> connect_wire(const GroupOptions& options, Clock::time_point deadline);

}  // namespace troupe::comm::gloo

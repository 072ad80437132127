#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "messages/errors.hpp"
#include "runtime/os/descriptor.hpp"

struct ssl_st;

namespace troupe::net {

using ByteCount = std::atomic<std::int64_t>;

class Tampered : public PeerError {
 public:
  using PeerError::PeerError;
};

/// A connection that the gateway has checked and then handed over, so that its bytes pass through
/// no other thread. It is for one thread at a time.
class Stream {
 public:
  /// It shares `tls`, which must have nothing buffered, and adds what it writes to `sent`.
  Stream(os::Descriptor socket, ssl_st* tls, std::shared_ptr<ByteCount> sent);

  /// Goes on in the clear. Both ends must, before either writes.
  void drop_encryption() { tls_.reset(); }
  /// To wait on.
  int socket() const { return socket_.number(); }

  // Each gives how many bytes it has moved, which is 0 if it would have to wait. It throws
  // `PeerError` at the connection's end, and `Tampered` rather than give a byte that was changed.
  std::size_t read(std::span<std::byte> bytes);
  /// After a 0, the next call must have the same bytes.
  std::size_t write(std::span<const std::byte> bytes);

  /// For an end that is about to close, which would lose what the kernel has yet to send. Drops
  /// what has arrived, so that a peer in the same state can go on. False once the peer has closed.
  bool discard_input();
  bool has_unsent_bytes() const;
  /// Tells the peer that the connection has ended.
  void shut_down();

 private:
  std::size_t write_encrypted(std::span<const std::byte> bytes);

  os::Descriptor socket_;
  std::shared_ptr<ssl_st> tls_;
  std::shared_ptr<ByteCount> sent_;
  std::size_t buffered_ =
      0;  ///< of the bytes to write, those that are encrypted and have yet to leave
};

}  // namespace troupe::net

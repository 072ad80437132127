#pragma once

#include <compare>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "runtime/net/stream.hpp"

namespace troupe::comm::tcp {

/// Bytes on their way to or from one peer.
struct Transfer {
  std::span<std::byte> bytes;
  bool is_complete = false;
};

/// The messages between this rank and one other. A send and a receive match by tag and size, and
/// then by order. No call blocks, and one thread at a time may make them.
///
/// A small message leaves at once, which saves half a round trip, and is kept at the other end
/// until it is asked for. A large one leaves when its receiver has said that it is ready.
class Line {
 public:
  /// A negative tag is that of a note, which needs no receive.
  using OnNote = std::function<void(int tag, std::span<const std::byte>)>;

  Line(net::Stream stream, OnNote on_note)
      : stream_(std::move(stream)), on_note_(std::move(on_note)) {}
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  void send(int tag, const std::shared_ptr<Transfer>& transfer);
  void recv(int tag, const std::shared_ptr<Transfer>& transfer);
  /// Copies a few bytes, and sends them ahead of all that has not begun to leave.
  void send_note(int tag, std::span<const std::byte> bytes);
  /// The same, and nothing is sent after it. Only `is_flushing` and `close` may follow.
  void send_last_note(int tag, std::span<const std::byte> bytes);
  /// Moves that note on, and tells whether it has yet to leave and still can.
  bool is_flushing();

  // Each moves some bytes, and tells whether it could go on without waiting.
  bool write();
  bool read();

  int socket() const { return stream_.socket(); }
  /// False while it keeps very much that no one has asked for, and waits for nothing else.
  bool wants_to_read() const;
  bool wants_to_write() const { return can_write_ && !outgoing_.empty(); }
  /// Until all that the peer has sent has been read.
  bool is_open() const { return is_open_; }
  bool was_tampered_with() const { return was_tampered_with_; }
  /// No transfer's bytes are touched afterwards.
  void close();

 private:
  struct Key {
    std::int64_t tag = 0;
    std::uint64_t bytes = 0;

    auto operator<=>(const Key&) const = default;
  };
  struct Header {
    Key key;
    std::uint64_t is_ready_signal = 0;  ///< if so, no bytes follow
  };
  struct Outgoing {
    std::vector<std::byte> head;  ///< the header, and what fits in one record with it
    std::shared_ptr<Transfer> transfer;
    std::span<const std::byte> rest;
    std::size_t written = 0;
  };

  static Outgoing frame(const Header& header, const std::shared_ptr<Transfer>& transfer);
  void send_first(Outgoing frame);
  void begin_message();
  void end_message();

  net::Stream stream_;
  OnNote on_note_;
  bool is_open_ = true;
  bool can_write_ = true;
  bool was_tampered_with_ = false;

  std::deque<Outgoing> outgoing_;
  std::multimap<Key, std::shared_ptr<Transfer>> held_sends_;
  std::multiset<Key> ready_signals_;  ///< that no send has used
  std::multimap<Key, std::shared_ptr<Transfer>> receives_;
  std::multimap<Key, std::vector<std::byte>> early_messages_;
  std::size_t early_bytes_ = 0;

  // What is being read: a header, and then a message into its transfer or aside.
  Header header_;
  std::shared_ptr<Transfer> receiver_;
  std::vector<std::byte> aside_;
  bool is_in_header_ = true;
  std::span<std::byte> unread_ = std::as_writable_bytes(std::span(&header_, 1));
};

}  // namespace troupe::comm::tcp

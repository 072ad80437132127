#include "runtime/comm/tcp/line.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

namespace troupe::comm::tcp {
namespace {

constexpr std::size_t largest_small_message = 1 << 20;
constexpr std::size_t most_early_bytes = 256 << 20;
/// Of TLS.
constexpr std::size_t record_bytes = 16 << 10;
/// What one call moves, before other lines and threads have their turn.
constexpr std::size_t turn_bytes = 256 << 10;

/// The oldest with that key.
template <class Key, class Value>
std::optional<Value> take(std::multimap<Key, Value>& values, const Key& key) {
  const auto first = values.lower_bound(key);
  if (first == values.end() || first->first != key) return std::nullopt;
  return std::move(values.extract(first).mapped());
}

void deliver(const std::vector<std::byte>& message, Transfer& transfer) {
  std::memcpy(transfer.bytes.data(), message.data(), message.size());
  transfer.is_complete = true;
}

}  // namespace

Line::Outgoing Line::frame(const Header& header, const std::shared_ptr<Transfer>& transfer) {
  const auto start = std::as_bytes(std::span(&header, 1));
  const auto along =
      transfer->bytes.first(std::min(transfer->bytes.size(), record_bytes - start.size()));
  Outgoing frame{{start.begin(), start.end()}, transfer, transfer->bytes.subspan(along.size())};
  frame.head.insert(frame.head.end(), along.begin(), along.end());
  return frame;
}

void Line::send(int tag, const std::shared_ptr<Transfer>& transfer) {
  const Key key{tag, transfer->bytes.size()};
  if (key.bytes <= largest_small_message || ready_signals_.extract(key)) {
    outgoing_.push_back(frame({key}, transfer));
  } else {
    held_sends_.emplace(key, transfer);
  }
}

void Line::recv(int tag, const std::shared_ptr<Transfer>& transfer) {
  const Key key{tag, transfer->bytes.size()};
  if (const auto message = take(early_messages_, key)) {
    early_bytes_ -= key.bytes;
    return deliver(*message, *transfer);
  }
  receives_.emplace(key, transfer);
  if (key.bytes > largest_small_message) send_first(frame({key, 1}, std::make_shared<Transfer>()));
}

void Line::send_note(int tag, std::span<const std::byte> bytes) {
  std::vector copy(bytes.begin(), bytes.end());  // the frame's head takes all of it
  send_first(frame({{tag, bytes.size()}}, std::make_shared<Transfer>(Transfer{copy})));
}

void Line::send_last_note(int tag, std::span<const std::byte> bytes) {
  outgoing_.resize(std::min<std::size_t>(outgoing_.size(), 1));
  send_note(tag, bytes);
}

bool Line::is_flushing() {
  while (write()) {
  }
  return can_write_ && (!outgoing_.empty() || stream_.has_unsent_bytes()) &&
         stream_.discard_input();
}

// TLS may hold a part of the first already, even if none of it counts as written.
void Line::send_first(Outgoing frame) {
  outgoing_.insert(outgoing_.begin() + (outgoing_.empty() ? 0 : 1), std::move(frame));
}

bool Line::write() {
  try {
    for (std::size_t moved = 0; wants_to_write();) {
      if (moved >= turn_bytes) return true;
      auto& [head, transfer, rest, written] = outgoing_.front();
      const std::size_t bytes =
          stream_.write(written < head.size() ? std::span(std::as_const(head)).subspan(written)
                                              : rest.subspan(written - head.size()));
      if (bytes == 0) break;
      moved += bytes;
      written += bytes;
      if (written < head.size() + rest.size()) continue;
      transfer->is_complete = true;
      outgoing_.pop_front();
    }
  } catch (const PeerError&) {
    can_write_ = false;  // what the peer has sent may yet be read
  }
  return false;
}

bool Line::wants_to_read() const {
  const bool is_awaited = receiver_ || !receives_.empty() || !held_sends_.empty() || !can_write_;
  return is_open_ && (early_bytes_ < most_early_bytes || is_awaited);
}

bool Line::read() {
  try {
    for (std::size_t moved = 0; is_open_;) {
      if (moved >= turn_bytes || !wants_to_read()) return true;
      const std::size_t bytes = stream_.read(unread_);
      if (bytes == 0) break;
      moved += bytes;
      unread_ = unread_.subspan(bytes);
      if (unread_.empty() && is_in_header_) begin_message();
      if (unread_.empty()) end_message();
    }
  } catch (const net::Tampered&) {
    was_tampered_with_ = true;
    close();
  } catch (const PeerError&) {
    close();
  }
  return false;
}

void Line::begin_message() {
  is_in_header_ = false;
  if (header_.is_ready_signal != 0) return;
  receiver_ = take(receives_, header_.key).value_or(nullptr);
  if (!receiver_ && header_.key.bytes > largest_small_message)
    throw net::Tampered("no one is ready for the message");
  if (!receiver_) aside_.resize(header_.key.bytes);
  unread_ = receiver_ ? receiver_->bytes : aside_;
}

void Line::end_message() {
  const Key key = header_.key;
  if (header_.is_ready_signal != 0) {
    ready_signals_.insert(key);
    if (const auto held = take(held_sends_, key)) send(static_cast<int>(key.tag), *held);
  } else if (key.tag < 0) {
    on_note_(static_cast<int>(key.tag), aside_);
  } else if (receiver_) {
    std::exchange(receiver_, nullptr)->is_complete = true;
  } else if (const auto late = take(receives_, key)) {
    deliver(aside_, **late);
  } else {
    early_bytes_ += key.bytes;
    early_messages_.emplace(key, std::exchange(aside_, {}));
  }
  is_in_header_ = true;
  unread_ = std::as_writable_bytes(std::span(&header_, 1));
}

void Line::close() {
  is_open_ = can_write_ = false;
  stream_.shut_down();
}

}  // namespace troupe::comm::tcp

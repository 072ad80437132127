#pragma once

// One of a gateway's connections. Only gateway.cpp includes this, as Asio is slow to compile.

#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "runtime/net/gateway.hpp"
#include "runtime/os/addresses.hpp"

namespace troupe::net {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

/// A TLS connection that, once open, is relayed to a socket pair or handed over. It lives as long
/// as one of its operations is in flight. All calls are for the gateway's thread.
class Tunnel : public std::enable_shared_from_this<Tunnel> {
 public:
  using Done = std::function<void(const ErrorCode&)>;
  static constexpr auto client = asio::ssl::stream_base::client;
  static constexpr auto server = asio::ssl::stream_base::server;

  Tunnel(asio::io_context& io, asio::ssl::context& context, Tcp::socket socket)
      : context_(context), socket_(std::move(socket)), plain_(io), deadline_(io) {}

  /// Unless it is open by then.
  void close_after(std::chrono::milliseconds time) {
    deadline_.expires_after(time);
    deadline_.async_wait([weak = weak_from_this()](const ErrorCode& cancelled) {
      const auto self = weak.lock();
      if (self && !cancelled && !self->plain_.is_open()) self->close();
    });
  }

  void close() {
    ErrorCode ignored;
    std::ignore = socket_.close(ignored);
  }

  void connect(const Tcp::endpoint& place, const Done& done) { socket_.async_connect(place, done); }

  void shake_hands(asio::ssl::stream_base::handshake_type side, const Done& done) {
    ErrorCode ignored;
    std::ignore = socket_.set_option(Tcp::no_delay(true), ignored);
    own_address_ = text_of(socket_.local_endpoint(ignored));
    peer_address_ = text_of(socket_.remote_endpoint(ignored));
    // A connection that says nothing is not worth the buffers of TLS.
    const auto ready = side == server ? Tcp::socket::wait_read : Tcp::socket::wait_write;
    socket_.async_wait(ready, [self = shared_from_this(), side, done](const ErrorCode& error) {
      if (error) return done(error);
      self->tls_.emplace(self->socket_, self->context_).async_handshake(side, done);
    });
  }

  bool has_other_key() {
    return tls_ && SSL_get_verify_result(tls_->native_handle()) == X509_V_ERR_CERT_REJECTED;
  }

  const std::string& peer_address() const { return peer_address_; }

  /// Greetings are of one size, so that no byte of what follows is read with them.
  void say(std::string text, const Done& done) {
    text.resize(greeting_bytes);
    greeting_ = std::move(text);
    asio::async_write(
        *tls_, asio::buffer(greeting_),
        [this, done](const ErrorCode& error, std::size_t /*bytes*/) { done(or_closed(error)); });
  }

  void hear(const std::function<void(const ErrorCode&, const std::string&)>& done) {
    greeting_.assign(greeting_bytes, '\0');
    asio::async_read(*tls_, asio::buffer(greeting_),
                     [this, done](const ErrorCode& error, std::size_t /*bytes*/) {
                       done(or_closed(error), greeting_.substr(0, greeting_.find('\0')));
                     });
  }

  /// Neither end may have said anything since the greetings.
  Stream hand_over(std::shared_ptr<ByteCount> sent) {
    set_longest_outage({});  // its user has deadlines, and this would also cut off a frozen peer
    socket_.native_non_blocking(true);
    return {os::Descriptor(socket_.release()), tls_->native_handle(), std::move(sent)};
  }

  /// None if the process has no descriptors left. What leaves the host is added to `sent`.
  std::optional<Link> open(const std::shared_ptr<ByteCount>& sent) {
    int ends[2] = {};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) return std::nullopt;
    Link link{os::Descriptor(ends[0]), own_address_, peer_address_};
    plain_.assign({}, ends[1]);
    deadline_.cancel();
    inbound_.resize(record_bytes);
    outbound_.resize(record_bytes);
    if (!os::is_loopback(peer_address_)) sent_ = sent;
    relay(*tls_, plain_, inbound_);
    relay(plain_, *tls_, outbound_);
    return link;
  }

  /// 0 leaves it to the kernel.
  void set_longest_outage(Seconds duration) {
    const auto set = [this](int level, int option, int value) {
      ::setsockopt(socket_.native_handle(), level, option, &value, sizeof value);
    };
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, 5);
    set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(std::min(duration.count() * 1000, 2e9)));
  }

 private:
  static constexpr std::size_t greeting_bytes = 256;
  static constexpr std::size_t record_bytes = 16 << 10;

  /// It may have been closed between an operation's end and its handler.
  ErrorCode or_closed(const ErrorCode& error) const {
    return socket_.is_open() ? error : asio::error::operation_aborted;
  }

  static std::string text_of(const Tcp::endpoint& endpoint) {
    const asio::ip::address address = endpoint.address();
    if (!address.is_v6() || !address.to_v6().is_v4_mapped()) return address.to_string();
    return asio::ip::make_address_v4(asio::ip::v4_mapped, address.to_v6()).to_string();
  }

  /// An end of the input is passed on as one, after all that came before it.
  template <class From, class To>
  void relay(From& from, To& to, std::vector<char>& buffer) {
    using Step = std::function<void(const ErrorCode&, std::size_t)>;
    const auto self = shared_from_this();
    const Step on_written = [self, &from, &to, &buffer](const ErrorCode& error, std::size_t bytes) {
      if (self->sent_ && &buffer == &self->outbound_) *self->sent_ += static_cast<int>(bytes);
      if (!error) self->relay(from, to, buffer);
    };
    from.async_read_some(asio::buffer(buffer),
                         Step([&to, &buffer, on_written](ErrorCode error, std::size_t bytes) {
                           if (!error)
                             return asio::async_write(to, asio::buffer(buffer, bytes), on_written);
                           to.lowest_layer().shutdown(asio::socket_base::shutdown_send, error);
                         }));
  }

  asio::ssl::context& context_;
  Tcp::socket socket_;
  std::optional<asio::ssl::stream<Tcp::socket&>> tls_;
  asio::local::stream_protocol::socket plain_;
  asio::steady_timer deadline_;
  std::string own_address_;
  std::string peer_address_;
  std::string greeting_;
  std::vector<char> inbound_;
  std::vector<char> outbound_;
  std::shared_ptr<ByteCount> sent_;
};

}  // namespace troupe::net

#include "runtime/net/stream.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <utility>

#include <linux/sockios.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

namespace troupe::net {
namespace {

constexpr const char* closed = "the connection has closed";
/// A record has at most 16 KiB, and a system call for each would cost more than its encryption.
constexpr std::size_t batch_bytes = 128 << 10;
constexpr std::size_t buffer_bytes = batch_bytes + 1024;

/// OpenSSL writes to a socket plainly, so by default a peer's death would kill this process too.
void ignore_broken_pipes() {
  struct sigaction action = {};
  if (::sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_DFL)
    std::signal(SIGPIPE, SIG_IGN);
}

std::size_t moved_by_socket(ssize_t result) {
  if (result > 0) return static_cast<std::size_t>(result);
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
  throw PeerError(closed);
}

std::size_t moved_by_tls(SSL* tls, const auto& call) {
  ERR_clear_error();
  std::size_t moved = 0;
  if (call(&moved) == 1) return moved;
  const int error = SSL_get_error(tls, 0);
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return 0;
  if (error == SSL_ERROR_SSL) throw Tampered("a message was changed on its way");
  throw PeerError(closed);
}

}  // namespace

Stream::Stream(os::Descriptor socket, ssl_st* tls, std::shared_ptr<ByteCount> sent)
    : socket_(std::move(socket)), tls_(tls, SSL_free), sent_(std::move(sent)) {
  SSL_up_ref(tls);
  BIO* buffer = BIO_new(BIO_f_buffer());
  SSL_set_bio(tls, BIO_new_socket(socket_.number(), BIO_NOCLOSE),
              BIO_push(buffer, BIO_new_socket(socket_.number(), BIO_NOCLOSE)));
  ensure(BIO_set_write_buffer_size(buffer, buffer_bytes) == 1 && SSL_free_buffers(tls) == 1,
         "TLS takes the socket");
  SSL_clear_mode(tls, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_set_read_ahead(tls, 1);
  SSL_set_default_read_buffer_len(tls, buffer_bytes);
  // A peer's death is then no error of TLS. Callers know the length of what they read.
  SSL_set_options(tls, SSL_OP_IGNORE_UNEXPECTED_EOF);
  ignore_broken_pipes();
}

std::size_t Stream::read(std::span<std::byte> bytes) {
  if (!tls_) return moved_by_socket(::recv(socket(), bytes.data(), bytes.size(), 0));
  return moved_by_tls(tls_.get(), [&](std::size_t* moved) {
    return SSL_read_ex(tls_.get(), bytes.data(), bytes.size(), moved);
  });
}

std::size_t Stream::write(std::span<const std::byte> bytes) {
  const std::size_t moved = tls_ ? write_encrypted(bytes)
                                 : moved_by_socket(::send(socket(), bytes.data(), bytes.size(), 0));
  *sent_ += static_cast<std::int64_t>(moved);
  return moved;
}

std::size_t Stream::write_encrypted(std::span<const std::byte> bytes) {
  if (buffered_ == 0) {
    buffered_ = moved_by_tls(tls_.get(), [&](std::size_t* moved) {
      return SSL_write_ex(tls_.get(), bytes.data(), std::min(bytes.size(), batch_bytes), moved);
    });
  }
  BIO* buffer = SSL_get_wbio(tls_.get());
  if (BIO_flush(buffer) == 1) return std::exchange(buffered_, 0);
  if (!BIO_should_retry(buffer)) throw PeerError(closed);
  return 0;
}

bool Stream::discard_input() {
  const ssize_t result = ::recv(socket(), nullptr, INT_MAX, MSG_TRUNC);
  return result > 0 || (result < 0 && errno == EAGAIN);
}

bool Stream::has_unsent_bytes() const {
  int bytes = 0;
  return ::ioctl(socket(), SIOCOUTQNSD, &bytes) == 0 && bytes > 0;
}

void Stream::shut_down() { ::shutdown(socket(), SHUT_RDWR); }

}  // namespace troupe::net

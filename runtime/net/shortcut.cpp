#include "runtime/net/shortcut.hpp"

#include <array>

#include <openssl/rand.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace troupe::net {
namespace {

using Address = sockaddr_un;

constexpr std::size_t secret_bytes = 32;
const Channel::Words yes = {"yes"};

std::string make_secret() {
  std::string secret(secret_bytes, '\0');
  ensure(RAND_bytes(reinterpret_cast<unsigned char*>(secret.data()), secret_bytes) == 1,
         "the system gives random bytes");
  return secret;
}

/// Gives a socket on which `call`, which is `bind` or `connect`, has succeeded, or none.
template <class Call>
os::Descriptor socket_at(const std::string& name, Call call) {
  os::Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  Address address{AF_UNIX};
  name.copy(address.sun_path + 1, secret_bytes);  // after a zero: it is no file, and leaves none
  if (call(socket.number(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) return {};
  return socket;
}

bool is_own_user(const os::Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

/// Anyone on the host can see the name and call, but only the peer was told the password.
os::Descriptor caller_with(const std::string& password, const os::Descriptor& listener) {
  for (;;) {
    os::Descriptor caller(::accept4(listener.number(), nullptr, nullptr, SOCK_CLOEXEC));
    if (caller.number() < 0) return {};
    std::string said(secret_bytes, '\0');
    ::recv(caller.number(), said.data(), said.size(), MSG_DONTWAIT);
    if (is_own_user(caller) && said == password) return caller;
  }
}

void switch_to(os::Descriptor socket, Channel& channel) {
  constexpr int room = 1 << 20;  // so that a step's push is written without a wait
  ::setsockopt(socket.number(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  channel.replace_socket(std::move(socket));
}

}  // namespace

bool offer_shortcut(Channel& channel) {
  const std::string name = make_secret();
  const std::string password = make_secret();
  const os::Descriptor listener = socket_at(name, ::bind);
  ::listen(listener.number(), 8);
  channel.send({name, password});
  if (channel.receive() != yes) return false;

  os::Descriptor caller = caller_with(password, listener);
  const bool has_come = caller.number() >= 0;
  channel.send(has_come ? yes : Channel::Words());
  if (has_come) switch_to(std::move(caller), channel);
  return has_come;
}

bool take_shortcut(Channel& channel) {
  const Channel::Words offer = channel.receive();
  if (offer.size() != 2) throw PeerError(channel.link().peer_address + " sent a malformed offer");
  const std::string& password = offer[1];
  os::Descriptor socket = socket_at(offer[0], ::connect);
  const bool has_called = is_own_user(socket) &&
                          ::send(socket.number(), password.data(), password.size(), MSG_NOSIGNAL) ==
                              std::ssize(password);
  channel.send(has_called ? yes : Channel::Words());
  if (!has_called || channel.receive() != yes) return false;
  switch_to(std::move(socket), channel);
  return true;
}

}  // namespace troupe::net

#include "runtime/net/local_socket.hpp"

#include <array>
#include <cstring>

#include <openssl/rand.h>
#include <sys/socket.h>
#include <sys/un.h>

namespace troupe::net {
namespace {

using Address = sockaddr_un;

constexpr std::size_t secret_bytes = 32;
const Channel::Words yes = {"yes"};
const Channel::Words yes_with_shared_slots = {"yes", "slots"};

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

/// A few bytes, and the descriptor that goes with them if there is one.
class Greeting {
 public:
  explicit Greeting(std::string& text) : text_{text.data(), text.size()} {}

  bool send(const os::Descriptor& socket, const os::Descriptor& enclosed) {
    msghdr message = whole();
    const int number = enclosed.number();
    *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof number), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &number, sizeof number);
    if (number < 0) message.msg_controllen = 0;
    return std::cmp_equal(::sendmsg(socket.number(), &message, MSG_NOSIGNAL), text_.iov_len);
  }

  os::Descriptor receive(const os::Descriptor& socket) {
    msghdr message = whole();
    int number = -1;
    const bool has_come = ::recvmsg(socket.number(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) > 0;
    if (const cmsghdr* enclosure = has_come ? CMSG_FIRSTHDR(&message) : nullptr)
      std::memcpy(&number, CMSG_DATA(enclosure), sizeof number);
    return os::Descriptor(number);
  }

 private:
  msghdr whole() {
    return {.msg_iov = &text_,
            .msg_iovlen = 1,
            .msg_control = control_.data(),
            .msg_controllen = control_.size()};
  }

  iovec text_;
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control_{};
};

struct Caller {
  os::Descriptor socket;
  os::Descriptor memory;
};

/// Anyone on the host can see the name and call, but only the peer was told the password.
std::optional<Caller> caller_with(const std::string& password, const os::Descriptor& listener) {
  for (;;) {
    os::Descriptor socket(::accept4(listener.number(), nullptr, nullptr, SOCK_CLOEXEC));
    if (socket.number() < 0) return std::nullopt;
    if (!is_own_user(socket)) continue;
    std::string said(secret_bytes, '\0');
    os::Descriptor memory = Greeting(said).receive(socket);
    if (said == password) return Caller{std::move(socket), std::move(memory)};
  }
}

void switch_to(os::Descriptor socket, std::optional<SharedSlots> shared_slots, Channel& channel) {
  constexpr int room = 1 << 20;  // so that most messages are written without a wait
  ::setsockopt(socket.number(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  channel.go_local(std::move(socket), std::move(shared_slots));
}

}  // namespace

bool offer_local_socket(Channel& channel) {
  const std::string name = make_secret();
  const std::string password = make_secret();
  const os::Descriptor listener = socket_at(name, ::bind);
  ::listen(listener.number(), 8);
  channel.send({name, password});
  if (channel.receive() != yes) return false;

  std::optional<Caller> caller = caller_with(password, listener);
  if (!caller) {
    channel.send({});
    return false;
  }
  std::optional<SharedSlots> shared_slots =
      SharedSlots::in(caller->memory, SharedSlots::End::callee);
  channel.send(shared_slots ? yes_with_shared_slots : yes);
  switch_to(std::move(caller->socket), std::move(shared_slots), channel);
  return true;
}

bool take_local_socket(Channel& channel) {
  Channel::Words offer = channel.receive();
  if (offer.size() != 2) throw PeerError(channel.link().peer_address + " sent a malformed offer");
  os::Descriptor socket = socket_at(offer[0], ::connect);
  const bool is_near = is_own_user(socket);
  os::Descriptor memory = is_near ? SharedSlots::make_memory() : os::Descriptor();
  std::optional<SharedSlots> shared_slots = SharedSlots::in(memory, SharedSlots::End::caller);
  if (!shared_slots) memory = {};
  const bool has_called = is_near && Greeting(offer[1]).send(socket, memory);
  channel.send(has_called ? yes : Channel::Words());
  if (!has_called) return false;

  const Channel::Words answer = channel.receive();
  if (answer.empty()) return false;
  if (answer != yes_with_shared_slots) shared_slots.reset();
  switch_to(std::move(socket), std::move(shared_slots), channel);
  return true;
}

}  // namespace troupe::net

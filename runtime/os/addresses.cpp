#include "runtime/os/addresses.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <utility>

#include <ifaddrs.h>
#include <netdb.h>
#include <sys/socket.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/descriptor.hpp"

namespace troupe::os {
namespace {

/// Empty if it is of another family.
std::string text_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  if (address && (address->sa_family == AF_INET || address->sa_family == AF_INET6)) {
    const socklen_t size =
        address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  }
  return text.data();
}

std::shared_ptr<addrinfo> look_up(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), "9", &hints, &found) != 0) return nullptr;
  return {found, ::freeaddrinfo};
}

/// Each interface's name with each of its addresses, IPv4 first. Link-local ones are of no use to
/// other hosts, which name the link differently.
std::vector<std::pair<std::string, std::string>> interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::shared_ptr<ifaddrs> list(first, ::freeifaddrs);
  std::vector<std::pair<std::string, std::string>> found;
  for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
    std::string address = text_of(entry->ifa_addr);
    if (address.empty() || address.starts_with("fe80:")) continue;
    found.emplace_back(entry->ifa_name, std::move(address));
  }
  std::stable_partition(found.begin(), found.end(),
                        [](const auto& one) { return one.second.find(':') == std::string::npos; });
  return found;
}

}  // namespace

std::vector<std::string> addresses_of(const std::string& host) {
  std::vector<std::string> addresses;
  const auto list = look_up(host);
  for (const addrinfo* entry = list.get(); entry; entry = entry->ai_next) {
    addresses.push_back(text_of(entry->ai_addr));
  }
  return addresses;
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::optional<std::string> address_towards(const std::string& host) {
  const auto list = look_up(host);
  for (const addrinfo* entry = list.get(); entry; entry = entry->ai_next) {
    const Descriptor probe(::socket(entry->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage own{};
    socklen_t size = sizeof own;
    auto* address = reinterpret_cast<sockaddr*>(&own);
    if (::connect(probe.number(), entry->ai_addr, entry->ai_addrlen) == 0 &&
        ::getsockname(probe.number(), address, &size) == 0) {
      return text_of(address);
    }
  }
  return std::nullopt;
}

std::string address_of_interface(const std::string& name) {
  std::set<std::string> names;
  for (const auto& [interface, address] : interfaces()) {
    if (interface == name) return address;
    names.insert(printable(interface));
  }
  throw InputError(
      concat("this host has no interface ", quote(name), " with an address; it has ", join(names)));
}

std::optional<std::string> interface_with(const std::string& address) {
  for (const auto& [interface, own] : interfaces()) {
    if (own == address) return interface;
  }
  return std::nullopt;
}

}  // namespace troupe::os

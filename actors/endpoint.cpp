#include "actors/endpoint.hpp"

#include <charconv>

#include <arpa/inet.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"

namespace troupe::actors {
namespace {

bool is_loopback(const std::string& host) {
  if (in_addr address{}; ::inet_pton(AF_INET, host.c_str(), &address) == 1) {
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  in6_addr address{};
  return ::inet_pton(AF_INET6, host.c_str(), &address) == 1 && IN6_IS_ADDR_LOOPBACK(&address);
}

}  // namespace

Endpoint Endpoint::parse(std::string_view option, std::string_view text) {
  const auto error = [&](std::string_view cause) {
    return InputError(concat(option, ' ', quote(text), ": ", cause));
  };
  const auto colon = text.rfind(':');
  if (colon == text.npos) throw error("expected HOST:PORT, as in 127.0.0.1:29400");
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  Endpoint endpoint{host == "localhost" ? "127.0.0.1" : std::string(host)};
  const auto parsed = std::from_chars(text.begin() + colon + 1, text.end(), endpoint.port);
  if (parsed.ec != std::errc() || parsed.ptr != text.end()) {
    throw error("the port must be a number from 0 to 65535");
  }
  if (!is_loopback(endpoint.host)) {
    throw error("a job runs on one host, so this must be a loopback address such as 127.0.0.1");
  }
  return endpoint;
}

std::string Endpoint::to_string() const {
  return host.find(':') == host.npos ? concat(host, ':', port) : concat('[', host, "]:", port);
}

}  // namespace troupe::actors

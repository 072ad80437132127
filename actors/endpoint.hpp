#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::actors {

struct Endpoint {
  std::string host;
  std::uint16_t port = 0;

  /// Reads "HOST:PORT" or "[IPV6]:PORT". Connections are not authenticated, so the host must be a
  /// loopback address or "localhost". Throws `InputError`, which names `option`.
  static Endpoint parse(std::string_view option, std::string_view text);

  std::string to_string() const;
};

}  // namespace troupe::actors

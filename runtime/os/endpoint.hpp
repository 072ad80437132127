#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace troupe::os {

struct Endpoint {
  std::string host;  ///< a name or an address
  std::uint16_t port = 0;

  /// Reads "HOST:PORT" or "[IPV6]:PORT". Throws `InputError`, which names `option`.
  static Endpoint parse(std::string_view option, std::string_view text);

  std::string to_string() const;
};

}  // namespace troupe::os

#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "messages/errors.hpp"
#include "messages/text.hpp"

namespace troupe::os {

struct Endpoint {
  std::string host;  ///< a name or an address
  std::uint16_t port = 0;

  /// Reads "HOST:PORT" or "[IPV6]:PORT". Throws `InputError`, which names `option`.
  static Endpoint parse(std::string_view option, std::string_view text) {
    const auto error = [&](std::string_view cause) {
      return InputError(concat(option, option.empty() ? "" : " ", quote(text), ": ", cause));
    };
    const auto colon = text.rfind(':');
    if (colon == text.npos || colon == 0 || text.ends_with(']')) {
      throw error("expected HOST:PORT, as in 127.0.0.1:29400");
    }
    std::string_view host = text.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) {
      host = host.substr(1, host.size() - 2);
    } else if (host.find(':') != host.npos && host.find('/') == host.npos) {
      throw error("an IPv6 address goes in brackets, as in [::1]:29400");
    }
    const auto fits_a_host = [](unsigned char letter) {
      return std::isalnum(letter) != 0 ||
             std::string_view(".-_:%").find(static_cast<char>(letter)) != std::string_view::npos;
    };
    if (host.empty() || host.size() > 253 || !std::ranges::all_of(host, fits_a_host)) {
      throw error(quote(host) + " is not the name or the address of a host");
    }

    Endpoint endpoint{host == "localhost" ? "127.0.0.1" : std::string(host)};
    const auto parsed = std::from_chars(text.begin() + colon + 1, text.end(), endpoint.port);
    if (parsed.ec != std::errc() || parsed.ptr != text.end()) {
      throw error("the port must be a number from 0 to 65535");
    }
    return endpoint;
  }

  std::string to_string() const {
    return host.find(':') == host.npos ? concat(host, ':', port) : concat('[', host, "]:", port);
  }
};

}  // namespace troupe::os

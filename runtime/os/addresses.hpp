#pragma once

// Addresses here are numeric, IPv4 or IPv6.

#include <optional>
#include <string>
#include <vector>

namespace troupe::os {

/// Those of a name, or of an address itself. Empty if it has none.
std::vector<std::string> addresses_of(const std::string& host);

bool is_loopback(const std::string& address);
inline bool is_wildcard(const std::string& address) {
  return address == "0.0.0.0" || address == "::";
}

/// The address of this host from which it would reach that one. Nothing is sent.
std::optional<std::string> address_towards(const std::string& host);

/// IPv4 if it has that. Throws `InputError`, which lists the interfaces that there are.
std::string address_of_interface(const std::string& name);
std::optional<std::string> interface_with(const std::string& address);

}  // namespace troupe::os

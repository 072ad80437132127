#pragma once

#include <exception>
#include <string>
#include <string_view>

#include <doctest/doctest.h>

namespace troupe::tests {

inline void check_contains(const std::string& text, std::string_view part) {
  INFO("wanted \"", std::string(part), "\" in: ", text);
  CHECK(text.find(part) != std::string::npos);
}

/// The message of the `Error` that `body` must throw.
template <class Error, class Body>
std::string message_from(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  FAIL("nothing was thrown");
  return {};
}

}  // namespace troupe::tests

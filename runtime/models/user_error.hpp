#pragma once

#include <stdexcept>
#include <string>

#include "messages/errors.hpp"
#include "messages/ids.hpp"
#include "messages/text.hpp"

namespace troupe::models {

/// The user's own code has thrown. The message is one line, which says what that code was.
class UserError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  Step step = 0;  ///< 0 if it is the one that the worker shows as its activity
};

/// Runs a part of a step, on a worker that may have several under way.
template <class Body>
auto in_step(Step step, const Body& body) {
  try {
    return body();
  } catch (UserError& error) {
    error.step = step;
    throw;
  }
}

/// Runs the user's code, which is called `what`, and turns whatever it throws into a `UserError`.
template <class Body>
auto run_user_code(const std::string& what, const Body& body) {
  try {
    return body();
  } catch (const PeerError&) {
    throw;
  } catch (const UserError&) {
    throw;
  } catch (const std::exception& error) {
    throw UserError(concat(what, " threw: ", printable(headline_of(error))));
  } catch (...) {
    throw UserError(what + " threw something that is not a std::exception");
  }
}

}  // namespace troupe::models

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

  Step step = 0;         ///< 0 if it is the one that the worker shows as its activity
  bool is_quit = false;  ///< it has not thrown, but left its loop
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

/// LibTorch names an operation that cannot be deterministic, and then gives advice for Python.
inline std::string cause_of(const std::exception& error) {
  std::string cause = headline_of(error);
  const std::size_t end_of_name = cause.find(" does not have a deterministic implementation, but");
  if (end_of_name == cause.npos) return cause;
  return cause.substr(0, end_of_name) +
         " has no deterministic form on a GPU; replace it, or turn train.reproducible off";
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
    throw UserError(concat(what, " threw: ", printable(cause_of(error))));
  } catch (...) {
    throw UserError(what + " threw something that is not a std::exception");
  }
}

}  // namespace troupe::models

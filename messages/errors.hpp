#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace troupe {

/// What every command exits with.
enum class ExitStatus {
  done = 0,
  failed = 1,
  bad_input = 2,
  stopped = 75,  ///< early, on request or by a signal
};

/// The user gave us something wrong. The message names the file, the place and the cause.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An operation failed because of another process, so this is an effect and not a first cause.
class PeerError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An error's message, without the stack trace that LibTorch appends to its own.
inline std::string headline_of(const std::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find("\nException raised from ")));
}

/// Our own mistakes assert: throws `std::logic_error` unless `invariant` holds.
inline void ensure(bool invariant, std::string_view what) {
  if (!invariant) throw std::logic_error("internal error: " + std::string(what));
}

}  // namespace troupe

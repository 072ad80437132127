#pragma once

#include <string>

#include "messages/errors.hpp"

namespace troupe::comm {

/// Why an operation failed. The first error ends its group: every later call fails with it too.
class Error : public PeerError {
 public:
  enum class Kind { aborted, timed_out, peer_failed, mismatch };

  Error(Kind kind, const std::string& message) : PeerError(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace troupe::comm

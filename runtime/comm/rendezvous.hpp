#pragma once

#include <stop_token>
#include <string>

#include "runtime/comm/work.hpp"

namespace troupe::comm {

/// A small key-value store that all ranks can reach, through which they find each other.
/// Keys are written once. Both calls are safe from any thread.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void set(const std::string& key, const std::string& value) = 0;
  /// Blocks until some rank has set `key`. Throws `comm::Error` at the deadline or on a stop.
  virtual std::string get(const std::string& key, Clock::time_point deadline,
                          const std::stop_token& stop) = 0;
};

}  // namespace troupe::comm

#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "runtime/comm/group.hpp"
#include "runtime/comm/rendezvous.hpp"

namespace troupe::net {
class Gateway;
}

namespace troupe::comm {

/// Which thread moves a CPU group's operations on.
enum class Progress {
  background,  ///< one of the group's own, while the caller computes: best with a core to spare
  caller,      ///< the caller's, inside any call on the group or on its `Work`
};

/// One rank's place in a group. All ranks give the same options but for `rank`.
struct GroupOptions {
  std::string id;  ///< from `Backend::create_id` on the first rank; fresh for each attempt
  int rank = 0;
  std::vector<std::string> hosts;  ///< by rank; ranks with equal names can share memory
  std::shared_ptr<Rendezvous> rendezvous;
  std::string address = "127.0.0.1";  ///< where this rank listens, if its transport needs to
  std::chrono::milliseconds timeout = std::chrono::minutes(10);  ///< to connect; per operation
  bool check_calls = false;  ///< compare the ranks' calls even where that costs a round trip
  Progress progress = Progress::background;
  std::stop_token stop;                            ///< aborts the group, or the attempt to connect
  std::function<void(const std::string&)> notice;  ///< optional: told of a fall-back
  /// What TCP connects through. It must outlive the group. Without one, a group has its own, which
  /// lets in those who know `id`.
  net::Gateway* gateway = nullptr;
  bool encrypt = true;  ///< what goes over TCP once a connection is let in
};

/// Makes groups of one transport.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Opaque bytes that name one attempt to form a group. This process must live until it has.
  virtual std::string create_id() = 0;
  /// Blocks until every rank has joined.
  virtual std::unique_ptr<Group> connect(const GroupOptions& options) = 0;
};

}  // namespace troupe::comm

#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "messages/errors.hpp"
#include "runtime/net/key.hpp"
#include "runtime/net/stream.hpp"
#include "runtime/os/descriptor.hpp"
#include "runtime/os/endpoint.hpp"

namespace troupe::net {

using Seconds = std::chrono::duration<double>;

/// A connection to a process that has the key. The gateway does the TLS: this is its plain side.
struct Link {
  os::Descriptor socket;
  std::string own_address;
  std::string peer_address;
};

/// Trying again would not help: the peer has another key or version, or no such service.
class Refusal : public InputError {
 public:
  using InputError::InputError;
};

/// The one way in and out of a process, for all but NCCL. It has one thread.
///
/// 1. Nothing of a connection is passed on until mutual TLS has shown that the peer has the key,
///    and it has named its version and the service that it wants.
/// 2. Until then a connection has a deadline and a bounded buffer, and if there are too many such,
///    the oldest is closed. So strangers can neither use us up nor keep members out.
/// 3. Each of its services is offered wherever it listens, so a process needs one port.
class Gateway {
 public:
  /// They are called on the gateway's thread, and must not block.
  struct Services {
    std::map<std::string, std::function<void(Link)>> by_name;
    std::function<void(const std::string&)> on_stranger;  ///< optional: told of the first few
  };

  explicit Gateway(const Key& key);
  ~Gateway();

  /// Returns the address and the port, as port 0 takes a free one. Throws `InputError`.
  os::Endpoint listen(const os::Endpoint& endpoint, const Services& services);
  /// Where it listens on that address, which it begins to if it does not. Throws the same.
  os::Endpoint endpoint_at(const std::string& address);
  /// From now on a free port is one from the first to the last of `range`, if that is not empty.
  void keep_to_ports(const std::vector<std::int64_t>& range);

  // Each takes the place of any service of that name, and is called as those of `Services` are.
  void serve(const std::string& name, std::function<void(Link)> service);
  /// Its connections are handed over. Until the caller has its own end, this one must not write.
  void serve_streams(const std::string& name, std::function<void(Stream)> service);
  void withdraw(const std::string& name);

  /// One attempt. Throws `Refusal`, or `PeerError` with the bare cause.
  Link connect(const os::Endpoint& endpoint, const std::string& service, Seconds limit);
  /// The same, for a service of streams at a numeric address. A stop ends the attempt.
  Stream connect_stream(const os::Endpoint& endpoint, const std::string& service, Seconds limit,
                        const std::stop_token& stop);
  /// Tries until `timeout` has passed. `log` hears once that it has to wait. Throws the same.
  Link await(const os::Endpoint& endpoint, const std::string& service, Seconds timeout,
             const std::function<void(const std::string&)>& log);

  /// How long a peer's host may fail to answer before its connections close. A process that is only
  /// frozen keeps them, as its kernel answers.
  void set_longest_outage(Seconds duration);

  /// So far, on streams and to other hosts.
  std::int64_t bytes_sent() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe::net

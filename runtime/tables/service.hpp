#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/net/channel.hpp"

namespace troupe::tables {

inline constexpr const char* service_name = "tables";

struct Open;

/// A server: a store for each group that it serves. Groups share nothing but the process.
///
/// It queues no requests. Each connection has a thread that takes one at a time, so a sender that
/// is too fast fills its connection's buffers, and then waits.
class Service {
 public:
  using Log = std::function<void(const std::string&)>;

  explicit Service(Log log) : log_(std::move(log)) {}

  /// Until the connection closes.
  void serve(net::Channel& channel);
  /// Frees those that have had no connection for as long as they asked to be kept.
  void forget_idle_groups();

 private:
  struct Group;
  struct Visit;

  Visit admit(const Open& request);

  Log log_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Group>> groups_;
};

std::function<void(net::Link)> gateway_for(const std::shared_ptr<Service>& service);

}  // namespace troupe::tables

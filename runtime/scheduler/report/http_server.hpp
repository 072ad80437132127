#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/os/endpoint.hpp"

namespace troupe::report {

/// Answers one GET or HEAD on each connection, from a thread of its own. It asks for no key, so it
/// bounds what a caller can take: time, bytes and connections.
class HttpServer {
 public:
  struct Page {
    unsigned status = 200;
    std::string body;
    std::string type = "text/plain; charset=utf-8";
  };
  /// Is given the path, without its query.
  using Pages = std::function<Page(std::string_view)>;

  /// Throws `InputError` if it cannot listen there.
  HttpServer(const os::Endpoint& endpoint, const Pages& pages);
  ~HttpServer();

  /// With the port that it got, if it asked for 0.
  const os::Endpoint& endpoint() const { return endpoint_; }

 private:
  class Listener;

  os::Endpoint endpoint_;
  std::unique_ptr<Listener> listener_;
};

}  // namespace troupe::report

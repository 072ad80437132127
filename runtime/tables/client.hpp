#pragma once

#include <memory>
#include <stop_token>

#include "runtime/net/channel.hpp"
#include "runtime/tables/protocol.hpp"

namespace troupe::tables {

/// One thread's way to one server. Calls throw `PeerError`, or `InputError` on a refusal.
class Line {
 public:
  virtual ~Line() = default;
  virtual void send(const Request& request) = 0;
  virtual Reply receive() = 0;
};

/// How a generation reaches its servers.
struct ServerAccess {
  net::Gateway* gateway = nullptr;
  std::vector<std::string> endpoints;  ///< by server
  Open opening;
  net::Seconds timeout{};
  std::stop_token stop;
};

/// One thread's lines to all servers of a job's tables.
///
/// A server does not read while it writes. So receive the replies that are due before sending
/// anything large, or both ends may wait for the other.
class Client {
 public:
  /// Waits for servers that are not there yet.
  explicit Client(const ServerAccess& access);
  /// To one server in this process, or to whatever else answers as one.
  using Handler = std::function<Reply(const Request&)>;
  explicit Client(Handler handler);
  explicit Client(std::vector<std::unique_ptr<Line>> lines) : lines_(std::move(lines)) {}

  std::size_t servers() const { return lines_.size(); }

  void send(std::size_t server, const Request& request) { lines_[server]->send(request); }

  template <class Asked>
  typename Asked::Reply receive(std::size_t server) {
    return std::get<typename Asked::Reply>(lines_[server]->receive());
  }

  template <class Asked>
  typename Asked::Reply ask(std::size_t server, Asked request) {
    send(server, std::move(request));
    return receive<Asked>(server);
  }

  /// Sends each server its `request_for(server)` before it waits for any.
  template <class Make, class Asked = std::invoke_result_t<Make, std::size_t>>
  std::vector<typename Asked::Reply> ask_each(Make request_for) {
    for (std::size_t server = 0; server < servers(); ++server) send(server, request_for(server));
    std::vector<typename Asked::Reply> replies(servers());
    for (std::size_t server = 0; server < servers(); ++server)
      replies[server] = receive<Asked>(server);
    return replies;
  }

  template <class Asked>
  auto ask_all(const Asked& request) {
    return ask_each([&](std::size_t /*server*/) { return request; });
  }

  /// Returns once the pushes so far have been applied.
  void flush() { ask_all(Pull{}); }

  // Whole tables and any keys, however they are divided.
  DenseRecord read_dense(std::size_t table, const DenseSpec& spec);
  void write_dense(std::size_t table, const DenseSpec& spec, const DenseRecord& record);
  Floats read_rows(std::size_t table, const SparseSpec& spec, std::span<const Key> keys);
  void write_rows(std::size_t table, const SparseSpec& spec, std::span<const Key> keys,
                  std::span<const float> records);
  /// Cuts what is laid out for one server into a part for each.
  std::vector<Gradients> spread(const Gradients& whole_tables, const Catalogue& catalogue) const;

 private:
  plan::Span part_on(const DenseSpec& spec, std::size_t server) const {
    return spec.part_on(static_cast<int>(server), static_cast<int>(servers()));
  }
  std::vector<Rows> spread(std::size_t table, std::span<const Key> keys,
                           std::span<const float> values) const;

  std::vector<std::unique_ptr<Line>> lines_;
};

/// How many rows of a table go in one request, where all of them are moved.
inline std::size_t page_of(const SparseSpec& spec) {
  return (std::size_t{1} << 20) / spec.record_width() + 1;
}

/// A connection to a service, which is waited for, as the gateway's own wait cannot be called off.
/// The service must begin with `net::offer_local_socket`.
net::Channel await_service(net::Gateway& gateway, const std::string& endpoint,
                           const std::string& service, net::Seconds timeout,
                           const std::stop_token& stop);

}  // namespace troupe::tables

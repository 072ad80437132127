#include "runtime/tables/client.hpp"

#include <algorithm>
#include <deque>
#include <thread>

#include "messages/text.hpp"
#include "runtime/net/local_socket.hpp"
#include "runtime/tables/service.hpp"
#include "runtime/tables/wire.hpp"

namespace troupe::tables {
namespace {

class LocalLine : public Line {
 public:
  explicit LocalLine(Client::Handler handler) : handler_(std::move(handler)) {}

  void send(const Request& request) override {
    Reply reply = handler_(request);
    if (!std::holds_alternative<Push>(request)) replies_.push_back(std::move(reply));
  }

  Reply receive() override {
    Reply reply = std::move(replies_.at(0));
    replies_.pop_front();
    return reply;
  }

 private:
  Client::Handler handler_;
  std::deque<Reply> replies_;
};

class RemoteLine : public Line {
 public:
  RemoteLine(const ServerAccess& access, const std::string& endpoint)
      : name_("the server at " + os::Endpoint::parse("a server", endpoint).to_string()),
        channel_(naming_server([&] {
          return await_service(*access.gateway, endpoint, service_name, access.timeout,
                               access.stop);
        })) {}

  void send(const Request& request) override {
    naming_server([&] { wire_.send(request); });
  }

  Reply receive() override {
    return naming_server([&] {
      Reply reply = wire_.receive_reply();
      const auto* failure = std::get_if<Failure>(&reply);
      if (failure && failure->is_refusal) throw net::Refusal(name_ + ": " + failure->cause);
      if (failure) throw PeerError(failure->cause);
      return reply;
    });
  }

 private:
  template <class Call>
  std::invoke_result_t<Call> naming_server(Call call) const {
    try {
      return call();
    } catch (const PeerError& error) {
      throw PeerError(name_ + ": " + error.what());
    }
  }

  std::string name_;
  net::Channel channel_;
  Wire wire_{channel_};
};

}  // namespace

net::Channel await_service(net::Gateway& gateway, const std::string& endpoint,
                           const std::string& service, net::Seconds timeout,
                           const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds one_attempt{3};
  const os::Endpoint place = os::Endpoint::parse(service, endpoint);
  for (const auto start = Clock::now();;
       std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
    try {
      net::Channel channel(gateway.connect(place, service, one_attempt), timeout);
      channel.cancel_when([stop] { return stop.stop_requested(); });
      net::take_local_socket(channel);
      return channel;
    } catch (const PeerError&) {
      // Ahead of the scheduler's own deadline, which could not name the cause.
      if (stop.stop_requested() || Clock::now() - start > timeout / 2) throw;
    }
  }
}

Client::Client(const ServerAccess& access) {
  for (const std::string& endpoint : access.endpoints)
    lines_.push_back(std::make_unique<RemoteLine>(access, endpoint));
  ask_all(access.opening);
}

Client::Client(Handler handler) {
  lines_.push_back(std::make_unique<LocalLine>(std::move(handler)));
}

DenseRecord Client::read_dense(std::size_t table, const DenseSpec& spec) {
  const auto slots = static_cast<std::int64_t>(spec.rule.slots());
  DenseRecord record{Floats(spec.size), Floats(spec.size * slots)};
  const std::vector<DenseRecord> parts = ask_all(ReadDense{table});
  for (std::size_t server = 0; server < servers(); ++server) {
    const plan::Span part = part_on(spec, server);
    std::ranges::copy(parts[server].values, record.values.begin() + part.begin);
    for (std::int64_t number = 0; number < slots; ++number) {
      std::copy_n(parts[server].state.begin() + number * part.size(), part.size(),
                  record.state.begin() + number * spec.size + part.begin);
    }
    record.steps = std::max(record.steps, parts[server].steps);
  }
  return record;
}

void Client::write_dense(std::size_t table, const DenseSpec& spec, const DenseRecord& record) {
  ask_each([&](std::size_t server) {
    const plan::Span part = part_on(spec, server);
    const auto cut = [&](const Floats& arrays) {
      Floats own;
      for (auto array = arrays.begin(); array != arrays.end(); array += spec.size)
        own.insert(own.end(), array + part.begin, array + part.end);
      return own;
    };
    return WriteDense{table, {cut(record.values), cut(record.state), record.steps}};
  });
}

std::vector<Rows> Client::spread(std::size_t table, std::span<const Key> keys,
                                 std::span<const float> values) const {
  std::vector<Rows> parts(servers(), Rows{table});
  for (std::size_t index = 0; index < keys.size(); ++index) {
    Rows& part = parts[server_of(keys[index], servers())];
    const std::size_t width = values.size() / keys.size();
    const std::span own = values.subspan(index * width, width);
    part.keys.push_back(keys[index]);
    part.values.insert(part.values.end(), own.begin(), own.end());
  }
  return parts;
}

std::vector<Gradients> Client::spread(const Gradients& whole_tables,
                                      const Catalogue& catalogue) const {
  std::vector<Gradients> parts(servers());
  for (const auto& [table, values] : whole_tables.dense) {
    for (std::size_t server = 0; server < servers(); ++server) {
      const plan::Span part = part_on(catalogue.dense[table], server);
      parts[server].dense.push_back(
          {table, {values.begin() + part.begin, values.begin() + part.end}});
    }
  }
  for (const Rows& rows : whole_tables.sparse) {
    std::vector<Rows> by_server = spread(rows.table, rows.keys, rows.values);
    for (std::size_t server = 0; server < servers(); ++server)
      parts[server].sparse.push_back(std::move(by_server[server]));
  }
  return parts;
}

Floats Client::read_rows(std::size_t table, const SparseSpec& spec, std::span<const Key> keys) {
  const std::size_t width = spec.record_width();
  Floats records;
  records.reserve(keys.size() * width);
  for (std::size_t first = 0; first < keys.size(); first += page_of(spec)) {
    const std::span page = keys.subspan(first, std::min(page_of(spec), keys.size() - first));
    std::vector<Rows> wanted = spread(table, page, {});
    const std::vector<Rows> parts =
        ask_each([&](std::size_t server) { return ReadRows{std::move(wanted[server])}; });
    std::vector<std::size_t> taken(servers());
    for (const Key key : page) {
      const std::size_t server = server_of(key, servers());
      const float* record = &parts[server].values.at(taken[server]++ * width);
      records.insert(records.end(), record, record + width);
    }
  }
  return records;
}

void Client::write_rows(std::size_t table, const SparseSpec& spec, std::span<const Key> keys,
                        std::span<const float> records) {
  const std::size_t width = spec.record_width();
  for (std::size_t first = 0; first < keys.size(); first += page_of(spec)) {
    const std::size_t count = std::min(page_of(spec), keys.size() - first);
    std::vector<Rows> parts =
        spread(table, keys.subspan(first, count), records.subspan(first * width, count * width));
    ask_each([&](std::size_t server) { return WriteRows{std::move(parts[server])}; });
  }
}

}  // namespace troupe::tables

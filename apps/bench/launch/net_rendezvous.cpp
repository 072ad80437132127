#include "apps/bench/launch/net_rendezvous.hpp"

#include <iostream>
#include <map>
#include <thread>

#include "messages/text.hpp"
#include "runtime/comm/error.hpp"

namespace troupe::bench {
namespace {

using Words = net::Channel::Words;

constexpr const char* service = "rendezvous of cluster-bench";

/// A request of one word asks for a key, and one of two sets it. The answer has any value.
class Table {
 public:
  Words answer(const Words& request) {
    const std::scoped_lock lock(mutex_);
    if (request.size() > 1) values_.emplace(request[0], request[1]);
    const auto found = values_.find(request.at(0));
    return found == values_.end() ? Words() : Words{found->second};
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
};

void complain(const std::string& text) { std::cerr << "cluster-bench: " + text + '\n'; }

}  // namespace

os::Endpoint host_rendezvous(net::Gateway& gateway, const os::Endpoint& place) {
  const auto serve = [table = std::make_shared<Table>()](net::Channel& channel) {
    for (;;) channel.send(table->answer(channel.receive()));
  };
  return gateway.listen(place,
                        {{{service, net::on_own_thread(serve, std::chrono::days(1))}}, complain});
}

NetRendezvous::NetRendezvous(net::Gateway& gateway, const os::Endpoint& host, net::Seconds timeout)
    : channel_(gateway.await(host, service, timeout, complain), timeout) {}

Words NetRendezvous::ask(const Words& request) {
  const std::scoped_lock lock(mutex_);
  try {
    channel_.send(request);
    return channel_.receive();
  } catch (const PeerError& error) {
    throw comm::Error(comm::Error::Kind::peer_failed,
                      concat("the rendezvous is gone: ", error.what()));
  }
}

void NetRendezvous::set(const std::string& key, const std::string& value) {
  if (ask({key, value}) != Words{value})
    throw InputError(quote(key) + " was set twice: two processes have one rank");
}

std::string NetRendezvous::get(const std::string& key, comm::Clock::time_point deadline,
                               const std::stop_token& stop) {
  using Kind = comm::Error::Kind;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (const Words value = ask({key}); !value.empty()) return value.front();
    if (stop.stop_requested() || comm::Clock::now() >= deadline) {
      throw comm::Error(stop.stop_requested() ? Kind::aborted : Kind::timed_out,
                        "no rank has set " + quote(key));
    }
  }
}

}  // namespace troupe::bench

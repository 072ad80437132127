#include "runtime/net/gateway.hpp"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "messages/text.hpp"
#include "messages/version.hpp"
#include "runtime/net/tunnel.hpp"
#include "runtime/os/addresses.hpp"

namespace troupe::net {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::seconds time_to_greet{10};
constexpr std::size_t most_strangers = 256;
constexpr std::size_t most_strangers_named = 20;
constexpr const char* welcome = "ok";

std::string greeting_for(const std::string& service) { return concat(version(), ' ', service); }

/// Takes a connection that has been let in.
using Service = std::function<void(Tunnel&)>;

/// Accepts connections at one address, and lets in those that greet it properly.
class Listener {
 public:
  /// `find` gives the service of a name, or null.
  Listener(asio::io_context& io, asio::ssl::context& tls, const Tcp::endpoint& place,
           std::function<Service(const std::string&)> find,
           std::function<void(const std::string&)> on_stranger)
      : io_(io),
        tls_(tls),
        acceptor_(io),
        pause_(io),
        find_(std::move(find)),
        on_stranger_(std::move(on_stranger)) {
    acceptor_.open(place.protocol());
    acceptor_.set_option(Tcp::acceptor::reuse_address(true));
    if (place.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
    acceptor_.bind(place);
    acceptor_.listen();
  }

  std::uint16_t port() const { return acceptor_.local_endpoint().port(); }

  void accept() {
    acceptor_.async_accept([this](const ErrorCode& error, Tcp::socket socket) {
      if (!error) {
        greet(std::make_shared<Tunnel>(io_, tls_, std::move(socket)));
        return accept();
      }
      // Most likely there is no descriptor left, and trying again at once would spin.
      shed_strangers(strangers_.size() / 2);
      pause_.expires_after(100ms);
      pause_.async_wait([this](const ErrorCode& /*error*/) { accept(); });
    });
  }

 private:
  void greet(const std::shared_ptr<Tunnel>& tunnel) {
    shed_strangers(most_strangers - 1);
    strangers_.push_back(tunnel);
    tunnel->close_after(time_to_greet);
    tunnel->shake_hands(Tunnel::server, [this, tunnel](const ErrorCode& error) {
      if (error) return turn_away(*tunnel, error);
      tunnel->hear([this, tunnel](const ErrorCode& failure, const std::string& greeting) {
        if (!failure) answer(tunnel, greeting);
      });
    });
  }

  void answer(const std::shared_ptr<Tunnel>& tunnel, const std::string& greeting) {
    const std::string their_version = greeting.substr(0, greeting.find(' '));
    const std::string name = greeting.substr(std::min(greeting.size(), their_version.size() + 1));
    const Service service = find_(name);
    std::string reply = welcome;
    if (!service) reply = "it is no " + printable(name);
    if (their_version != version()) {
      reply = concat("it runs Troupe ", version(), ", and this is ", printable(their_version));
      report(tunnel->peer_address(), "it runs Troupe " + quote(their_version));
    }
    tunnel->say(reply, [this, tunnel, service, reply](const ErrorCode& error) {
      if (error || reply != welcome) return tunnel->close();
      std::erase_if(strangers_, [&](const auto& one) { return one.lock() == tunnel; });
      service(*tunnel);
    });
  }

  void turn_away(Tunnel& tunnel, const ErrorCode& error) {
    if (error.category() == asio::error::get_ssl_category()) {
      report(tunnel.peer_address(), "it does not have this cluster's key");
    }
    tunnel.close();
  }

  void report(const std::string& address, const std::string& cause) {
    if (!on_stranger_ || named_.size() >= most_strangers_named) return;
    const std::string text = concat("refused a connection from ", address, ": ", cause);
    if (named_.insert(text).second) on_stranger_(text);
  }

  void shed_strangers(std::size_t down_to) {
    std::erase_if(strangers_, [](const auto& one) { return one.expired(); });
    for (; strangers_.size() > down_to; strangers_.pop_front()) strangers_.front().lock()->close();
  }

  asio::io_context& io_;
  asio::ssl::context& tls_;
  Tcp::acceptor acceptor_;
  asio::steady_timer pause_;
  std::function<Service(const std::string&)> find_;
  std::function<void(const std::string&)> on_stranger_;
  std::list<std::weak_ptr<Tunnel>> strangers_;  ///< the oldest first
  std::set<std::string> named_;
};

}  // namespace

struct Gateway::State {
  void adopt(Tunnel& tunnel) {
    if (open.size() >= 2 * open_at_last_sweep) {
      std::erase_if(open, [](const auto& one) { return one.expired(); });
      open_at_last_sweep = open.size();
    }
    open.push_back(tunnel.weak_from_this());
    tunnel.set_longest_outage(longest_outage);
  }

  void add_service(const std::string& name, const Service& service) {
    const std::scoped_lock lock(mutex);
    services[name] = [this, service](Tunnel& tunnel) {
      adopt(tunnel);
      service(tunnel);
    };
  }

  std::uint16_t listen(const std::string& address, std::uint16_t port,
                       const std::function<void(const std::string&)>& on_stranger);

  /// `take` gives false if there is no descriptor left.
  void call(const std::string& address, const os::Endpoint& endpoint, const std::string& service,
            Seconds limit, const std::stop_token& stop, const std::function<bool(Tunnel&)>& take);

  asio::ssl::context tls{asio::ssl::context::tls};
  asio::io_context io{1};
  std::mutex mutex;  ///< of the next four
  std::map<std::string, Service> services;
  std::list<Listener> listeners;
  std::map<std::string, os::Endpoint> endpoints;  ///< by the address that was asked for
  std::vector<std::int64_t> ports;
  const std::shared_ptr<ByteCount> sent = std::make_shared<ByteCount>();
  std::vector<std::weak_ptr<Tunnel>> open;
  std::size_t open_at_last_sweep = 0;
  Seconds longest_outage = 60s;
  std::jthread thread;
};

Gateway::Gateway(const Key& key) : state_(std::make_unique<State>()) {
  key.demand_in(state_->tls.native_handle());
  state_->thread = std::jthread([&io = state_->io] {
    const auto keep_running = asio::make_work_guard(io);
    io.run();
  });
}

Gateway::~Gateway() { state_->io.stop(); }

std::uint16_t Gateway::State::listen(const std::string& address, std::uint16_t port,
                                     const std::function<void(const std::string&)>& on_stranger) {
  const auto find = [this](const std::string& name) {
    const std::scoped_lock lock(mutex);
    return services.contains(name) ? services.at(name) : nullptr;
  };
  const std::scoped_lock lock(mutex);
  const bool is_from_range = port == 0 && !ports.empty();
  if (is_from_range) port = static_cast<std::uint16_t>(ports.front());
  for (;; ++port) {
    try {
      Listener& listener = listeners.emplace_back(
          io, tls, Tcp::endpoint(asio::ip::make_address(address), port), find, on_stranger);
      port = listener.port();
      asio::post(io, [&listener] { listener.accept(); });
      return port;
    } catch (const boost::system::system_error& error) {
      if (!is_from_range || error.code() != boost::system::errc::address_in_use) throw;
      if (port < ports.back()) continue;
      throw InputError(concat("cannot listen on ", address, ": the ports ", ports.front(), " to ",
                              ports.back(), " (cluster.ports) are taken; each process needs one"));
    }
  }
}

os::Endpoint Gateway::listen(const os::Endpoint& endpoint, const Services& services) {
  for (const auto& [name, service] : services.by_name) serve(name, service);
  std::string cause = "no such host is known";
  for (std::string address : os::addresses_of(endpoint.host)) {
    // Debian gives a host's own name a loopback address, which other hosts know nothing of.
    const bool is_own_name = endpoint.host.find(':') == std::string::npos &&
                             !os::is_loopback(endpoint.host) &&
                             endpoint.host.find("localhost") == std::string::npos;
    if (is_own_name && os::is_loopback(address)) address = address == "::1" ? "::" : "0.0.0.0";
    try {
      const os::Endpoint place{address,
                               state_->listen(address, endpoint.port, services.on_stranger)};
      const std::scoped_lock lock(state_->mutex);
      return state_->endpoints[endpoint.host] = place;
    } catch (const boost::system::system_error& error) {
      cause = error.code() == boost::system::errc::address_not_available
                  ? "that is not an address of this host"
                  : error.code().message();
    }
  }
  throw InputError(concat("cannot listen on ", endpoint.to_string(), ": ", cause));
}

os::Endpoint Gateway::endpoint_at(const std::string& address) {
  {
    const std::scoped_lock lock(state_->mutex);
    if (state_->endpoints.contains(address)) return state_->endpoints.at(address);
  }
  return listen({address, 0}, {});
}

void Gateway::keep_to_ports(const std::vector<std::int64_t>& range) {
  const std::scoped_lock lock(state_->mutex);
  state_->ports = range;
}

void Gateway::serve(const std::string& name, std::function<void(Link)> service) {
  state_->add_service(name, [sent = state_->sent, service = std::move(service)](Tunnel& tunnel) {
    if (auto link = tunnel.open(sent)) service(std::move(*link));
  });
}

void Gateway::serve_streams(const std::string& name, std::function<void(Stream)> service) {
  state_->add_service(name, [sent = state_->sent, service = std::move(service)](Tunnel& tunnel) {
    service(tunnel.hand_over(sent));
  });
}

void Gateway::withdraw(const std::string& name) {
  const std::scoped_lock lock(state_->mutex);
  state_->services.erase(name);
}

void Gateway::State::call(const std::string& address, const os::Endpoint& endpoint,
                          const std::string& service, Seconds limit, const std::stop_token& stop,
                          const std::function<bool(Tunnel&)>& take) {
  const auto outcome = std::make_shared<std::promise<void>>();
  std::future<void> taken = outcome->get_future();
  const auto refuse = [outcome, who = endpoint.to_string()](const std::string& cause) {
    outcome->set_exception(std::make_exception_ptr(Refusal(who + " refused us: " + cause)));
  };
  // Each step gives true if it is the last.
  const auto fails = [outcome](const ErrorCode& error) {
    const bool is_late = error == asio::error::operation_aborted;
    if (error) {
      outcome->set_exception(
          std::make_exception_ptr(PeerError(is_late ? "it did not answer" : error.message())));
    }
    return error.failed();
  };

  const auto tunnel = std::make_shared<Tunnel>(io, tls, Tcp::socket(io));
  const auto on_reply = [=, this](const ErrorCode& error, const std::string& reply) {
    if (fails(error)) return;
    if (reply != welcome) return refuse(reply);
    adopt(*tunnel);
    if (take(*tunnel)) return outcome->set_value();
    fails(asio::error::no_descriptors);
  };
  const auto on_handshake = [=](const ErrorCode& error) {
    if (tunnel->has_other_key()) return refuse("it has another key than this process");
    if (fails(error)) return;
    tunnel->say(greeting_for(service), [=](const ErrorCode& failure) {
      if (!fails(failure)) tunnel->hear(on_reply);
    });
  };
  asio::post(io, [=, place = Tcp::endpoint(asio::ip::make_address(address), endpoint.port)] {
    tunnel->close_after(std::chrono::ceil<std::chrono::milliseconds>(limit));
    tunnel->connect(place, [=](const ErrorCode& error) {
      if (!fails(error)) tunnel->shake_hands(Tunnel::client, on_handshake);
    });
  });
  const std::stop_callback on_stop(stop, [&] { asio::post(io, [tunnel] { tunnel->close(); }); });
  taken.get();
}

Link Gateway::connect(const os::Endpoint& endpoint, const std::string& service, Seconds limit) {
  std::string cause = "no such host is known";
  for (const std::string& address : os::addresses_of(endpoint.host)) {
    try {
      std::optional<Link> link;
      state_->call(address, endpoint, service, limit, {},
                   [&](Tunnel& tunnel) { return (link = tunnel.open(state_->sent)).has_value(); });
      return std::move(link).value();
    } catch (const PeerError& error) {
      cause = error.what();
    }
  }
  throw PeerError(cause);
}

Stream Gateway::connect_stream(const os::Endpoint& endpoint, const std::string& service,
                               Seconds limit, const std::stop_token& stop) {
  std::optional<Stream> stream;
  state_->call(endpoint.host, endpoint, service, limit, stop, [&](Tunnel& tunnel) {
    stream = tunnel.hand_over(state_->sent);
    return true;
  });
  return std::move(stream).value();
}

Link Gateway::await(const os::Endpoint& endpoint, const std::string& service, Seconds timeout,
                    const std::function<void(const std::string&)>& log) {
  using Clock = std::chrono::steady_clock;
  constexpr Seconds longest_attempt = 5s;
  constexpr Seconds longest_pause = 500ms;
  const auto start = Clock::now();
  const std::string whom = concat(service, " at ", endpoint.to_string());
  for (int attempt = 0;; ++attempt) {
    try {
      return connect(endpoint, service, std::min(timeout, longest_attempt));
    } catch (const PeerError& error) {
      const Seconds waited = Clock::now() - start;
      if (waited >= timeout) {
        throw PeerError(concat("no ", service, " answered at ", endpoint.to_string(), " within ",
                               timeout.count(), " s: ", error.what()));
      }
      if (attempt == 0 && log) log(concat("waiting for the ", whom, ": ", error.what()));
      std::this_thread::sleep_for(std::min<Seconds>(20ms + waited / 10, longest_pause));
    }
  }
}

void Gateway::set_longest_outage(Seconds duration) {
  asio::post(state_->io, [state = state_.get(), duration] {
    state->longest_outage = duration;
    for (const auto& entry : state->open) {
      if (const auto tunnel = entry.lock()) tunnel->set_longest_outage(duration);
    }
  });
}

std::int64_t Gateway::bytes_sent() const { return *state_->sent; }

}  // namespace troupe::net

#include "runtime/tables/service.hpp"

#include <atomic>
#include <shared_mutex>

#include "messages/text.hpp"
#include "runtime/net/local_socket.hpp"
#include "runtime/tables/store.hpp"
#include "runtime/tables/wire.hpp"

namespace troupe::tables {
namespace {

using Clock = std::chrono::steady_clock;

bool is_same_generation(const Open& a, const Open& b) {
  return a.session == b.session && a.generation == b.generation;
}

}  // namespace

struct Service::Group {
  std::shared_mutex mutex;  ///< held alone to change `leader`, or to replace the tables
  Open leader;
  Store store;
  std::atomic<Clock::time_point> last_use = Clock::now();
};

/// A connection's hold on its group.
struct Service::Visit {
  std::shared_ptr<Group> group;
  Open opening;

  ~Visit() { group->last_use = Clock::now(); }

  Reply handle(const Request& request) const {
    std::unique_lock alone(group->mutex, std::defer_lock);
    std::shared_lock together(group->mutex, std::defer_lock);
    std::holds_alternative<Create>(request) ? alone.lock() : together.lock();
    if (!is_same_generation(opening, group->leader))
      throw PeerError("a later generation has begun");
    return group->store.handle(request);
  }
};

Service::Visit Service::admit(const Open& request) {
  std::unique_lock groups_lock(mutex_);
  std::shared_ptr<Group>& listed = groups_[request.group];
  if (!listed) listed = std::make_shared<Group>();
  const bool has_visitors = listed.use_count() > 1;
  const std::shared_ptr<Group> group = listed;
  groups_lock.unlock();
  if (!request.leads) return {group, request};

  const std::scoped_lock lock(group->mutex);
  const Open& last = group->leader;
  if (last.owner != request.owner && !last.owner.empty() && has_visitors) {
    throw InputError(concat("its group ", quote(request.group), " is in use by the job ",
                            printable(last.owner), "; choose another cluster.group"));
  }
  if (last.session == request.session && last.generation > request.generation)
    throw PeerError("a later generation has begun");
  if (last.owner != request.owner) {
    group->store.handle(Create{});
    log_(concat("serving the group ", quote(request.group), " of ", printable(request.owner)));
  }
  group->leader = request;
  return {group, request};
}

void Service::serve(net::Channel& channel) {
  net::offer_local_socket(channel);
  Wire wire(channel);
  try {
    const Visit visit = admit(std::get<Open>(wire.receive_request()));
    wire.send(Reply(Done{}));
    for (;;) {
      const Request request = wire.receive_request();
      const Reply reply = visit.handle(request);
      if (!std::holds_alternative<Push>(request)) wire.send(reply);
    }
  } catch (const PeerError& error) {
    wire.send(Reply(Failure{false, error.what()}));
  } catch (const InputError& error) {
    wire.send(Reply(Failure{true, error.what()}));
  } catch (const std::exception& error) {
    const std::string cause =
        dynamic_cast<const std::bad_alloc*>(&error) ? "it is out of memory" : error.what();
    log_("a request failed: " + cause);
    wire.send(Reply(Failure{false, cause}));
  }
}

void Service::forget_idle_groups() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(groups_, [this](const auto& entry) {
    const auto& [name, group] = entry;
    if (group.use_count() > 1 ||
        Clock::now() - group->last_use.load() < net::Seconds(group->leader.linger_seconds))
      return false;
    log_("forgetting the group " + quote(name));
    return true;
  });
}

std::function<void(net::Link)> gateway_for(const std::shared_ptr<Service>& service) {
  // A worker may be silent for any time. If its host has gone, the gateway notices.
  return net::on_own_thread([service](net::Channel& channel) { service->serve(channel); },
                            std::chrono::years(1));
}

}  // namespace troupe::tables

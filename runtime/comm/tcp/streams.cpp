#include "runtime/comm/tcp/streams.hpp"

#include <condition_variable>
#include <mutex>

#include "messages/text.hpp"
#include "runtime/comm/failure.hpp"
#include "runtime/comm/joining.hpp"

namespace troupe::comm::tcp {
namespace {

/// A firewall gives no answer at all, and the job should not take its whole timeout to say so.
constexpr std::chrono::seconds longest_call{30};

std::string service_for(const GroupOptions& options, int caller, int called) {
  return concat("group/", std::hex, std::hash<std::string>()(options.id), std::dec, '/', caller,
                '/', called);
}

/// Takes the calls of the later ranks, for as long as it lasts.
class Callers {
 public:
  Callers(const GroupOptions& options, net::Gateway& gateway)
      : options_(options), gateway_(gateway) {
    for (int rank = options.rank + 1; rank < size(); ++rank) {
      gateway.serve_streams(service_for(options, rank, options.rank),
                            [arrived = arrived_, rank](net::Stream stream) {
                              const std::scoped_lock lock(arrived->mutex);
                              arrived->streams.emplace(rank, std::move(stream));
                              arrived->changed.notify_all();
                            });
    }
  }
  Callers(const Callers&) = delete;
  Callers& operator=(const Callers&) = delete;
  ~Callers() {
    for (int rank = options_.rank + 1; rank < size(); ++rank)
      gateway_.withdraw(service_for(options_, rank, options_.rank));
  }

  std::map<int, net::Stream> await(Clock::time_point deadline) {
    std::unique_lock lock(arrived_->mutex);
    const auto are_all_here = [&] {
      return std::ssize(arrived_->streams) == size() - 1 - options_.rank;
    };
    if (arrived_->changed.wait_until(lock, options_.stop, deadline, are_all_here))
      return std::move(arrived_->streams);
    if (options_.stop.stop_requested()) throw aborted_error(options_.rank, "stopped connecting");
    throw Error(Error::Kind::timed_out,
                concat("rank ", options_.rank, " timed out after ", options_.timeout.count(),
                       " ms waiting for the other ranks to connect"));
  }

 private:
  struct Arrived {
    std::mutex mutex;
    std::condition_variable_any changed;
    std::map<int, net::Stream> streams;
  };

  int size() const { return static_cast<int>(options_.hosts.size()); }

  const GroupOptions& options_;
  net::Gateway& gateway_;
  const std::shared_ptr<Arrived> arrived_ = std::make_shared<Arrived>();
};

net::Stream call(const GroupOptions& options, net::Gateway& gateway, int rank,
                 const std::string& endpoint, Clock::time_point deadline) {
  try {
    return gateway.connect_stream(
        os::Endpoint::parse("a rank", endpoint), service_for(options, options.rank, rank),
        std::min<net::Seconds>(deadline - Clock::now(), longest_call), options.stop);
  } catch (const std::runtime_error& error) {
    if (options.stop.stop_requested()) throw aborted_error(options.rank, "stopped connecting");
    throw Error(Error::Kind::peer_failed, concat("rank ", options.rank, " cannot reach rank ", rank,
                                                 " at ", endpoint, ": ", error.what()));
  }
}

}  // namespace

std::map<int, net::Stream> connect_streams(const GroupOptions& options, net::Gateway& gateway,
                                           Clock::time_point deadline) {
  Callers callers(options, gateway);
  const std::vector<std::string> endpoints =
      exchange(options, "tcp/endpoint", gateway.endpoint_at(options.address).to_string(), deadline);
  std::map<int, net::Stream> streams;
  for (int rank = 0; rank < options.rank; ++rank)
    streams.emplace(rank, call(options, gateway, rank, endpoints[rank], deadline));
  streams.merge(callers.await(deadline));
  for (auto& [rank, stream] : streams) {
    if (!options.encrypt) stream.drop_encryption();
  }
  // No rank may write, or leave, while another is still connecting to it.
  exchange(options, "tcp/ready", "", deadline);
  return streams;
}

}  // namespace troupe::comm::tcp

#pragma once

// What the simulator has in place of transports.

#include <cstdint>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "actors/sim/fibers.hpp"
#include "actors/sim/wire.hpp"

namespace troupe::sim {

/// What a buffer holds after an operation on it has failed.
inline constexpr std::uint64_t poison = 0xdead'dead'dead'dead;

/// The ranks of one communicator, and their operations in flight.
struct Channel {
  /// A collective or a transfer: complete when enough ranks have added their part.
  struct Operation {
    int arrived = 0;
    std::pair<std::uint64_t, std::uint64_t> sums;
    std::vector<Fiber*> waiting;
  };

  /// By stream, and by number within that.
  std::map<std::pair<int, std::int64_t>, std::shared_ptr<Operation>> operations;
  bool is_broken = false;
};

/// The channels of a whole job, by communicator id.
using Fabric = std::map<std::string, Channel>;

/// One process's end of the fabric. Its calls block the fiber, and throw `PeerError` if a peer has
/// left or died, or on a stop. An operation may so fail on some ranks after it has ended well on
/// others.
class Port {
 public:
  using Sums = std::pair<std::uint64_t, std::uint64_t>;

  struct Pending {
    const Channel* channel = nullptr;
    std::shared_ptr<Channel::Operation> operation;
    int ranks = 0;

    bool is_complete() const { return operation->arrived == ranks; }
  };

  Port(Fabric& fabric, Fiber& fiber, Random& random, const Reach& reach)
      : fabric_(fabric), fiber_(fiber), random_(random), reach_(reach) {}

  void open(std::stop_token stop) { stop_ = std::move(stop); }
  /// Breaks every channel that it has used since it opened.
  void close();
  /// The same, and for good.
  void die();
  bool is_dead() const { return is_dead_; }

  Sums all_reduce(const std::string& id, int ranks, Sums values) {
    return await(start_all_reduce(id, ranks, values));
  }
  Pending start_all_reduce(const std::string& id, int ranks, Sums values);
  Sums await(const Pending& pending) {
    return await(*pending.channel, *pending.operation, pending.ranks);
  }
  void send(const std::string& id, int stream, std::uint64_t value);
  std::uint64_t receive(const std::string& id, int stream);
  void throw_if_stopped() const;

 private:
  struct Use {
    Channel* channel = nullptr;
    std::map<int, std::int64_t> operations_begun;  ///< by stream
  };

  std::pair<Channel&, std::pair<int, std::int64_t>> next_operation(const std::string& id,
                                                                   int stream);
  Sums await(const Channel& channel, Channel::Operation& operation, int expected);
  void wait_out_cut();

  Fabric& fabric_;
  Fiber& fiber_;
  Random& random_;
  const Reach& reach_;
  std::stop_token stop_;
  bool is_dead_ = false;
  std::map<std::string, Use> uses_;
};

}  // namespace troupe::sim

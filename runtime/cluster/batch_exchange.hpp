#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "runtime/net/channel.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::cluster {

inline constexpr const char* sampler_service = "sampler";

/// Names the samples of one micro-batch, for any process that has the data.
struct BatchOrder {
  bool is_of_test_set = false;
  plan::Slice slice;
  std::optional<std::uint64_t> shuffle_seed;
  bool has_pixels_as_bytes = false;
};

/// Micro-batches between samplers and workers, over the bulk channel. A sampler keeps no state and
/// a batch is a function of its order, so any sampler, or the worker itself, gives the same bytes.
/// Any thread may make any call.
class BatchExchange {
 public:
  using Connect = std::function<net::Channel(const std::string& endpoint)>;
  /// Calls its second argument with the bytes of each of the batch's tensors, in order.
  using Reader = std::function<void(const BatchOrder&,
                                    const std::function<void(std::span<const std::byte>)>&)>;

  using Log = std::function<void(const std::string&)>;

  BatchExchange(Connect connect, Log log) : connect_(std::move(connect)), log_(std::move(log)) {}

  // A sampler's side.
  void offer(Reader reader);
  /// Until the connection closes.
  void serve(net::Channel& channel);
  std::int64_t served() const { return served_; }

  // A worker's side.
  void use_samplers(const std::vector<std::string>& endpoints);
  /// Asks the samplers in turn. False if none is left to ask, or on a stop.
  bool fetch(const BatchOrder& order, const std::vector<std::span<std::byte>>& tensors,
             const std::stop_token& stop);

 private:
  struct Turn {
    std::string endpoint;
    std::optional<net::Channel> channel;
  };

  std::optional<Turn> next_turn();
  bool is_listed(const std::string& endpoint);

  Connect connect_;
  Log log_;
  std::atomic<std::int64_t> served_ = 0;
  std::mutex mutex_;
  Reader reader_;
  /// Each with the time until which it is not asked, after a failure.
  std::map<std::string, std::chrono::steady_clock::time_point> samplers_;
  std::multimap<std::string, net::Channel> idle_;
  std::size_t turns_ = 0;
};

}  // namespace troupe::cluster

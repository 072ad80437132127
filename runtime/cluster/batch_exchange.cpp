#include "runtime/cluster/batch_exchange.hpp"

#include <algorithm>
#include <utility>

#include "messages/text.hpp"

namespace troupe::cluster {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds time_to_rest{60};

net::Channel::Words words_of(const BatchOrder& order) {
  const auto& [start, count] = order.slice;
  return {order.is_of_test_set ? "test" : "train",
          concat(start.epoch),
          concat(start.offset),
          concat(count),
          order.shuffle_seed ? concat(*order.shuffle_seed) : "",
          order.has_pixels_as_bytes ? "bytes" : "floats"};
}

BatchOrder order_in(const net::Channel::Words& words) {
  BatchOrder order{words.at(0) == "test",
                   {{std::stoll(words.at(1)), std::stoll(words.at(2))}, std::stoll(words.at(3))}};
  if (!words.at(4).empty()) order.shuffle_seed = std::stoull(words[4]);
  order.has_pixels_as_bytes = words.at(5) == "bytes";
  return order;
}

}  // namespace

void BatchExchange::offer(Reader reader) {
  const std::scoped_lock lock(mutex_);
  reader_ = std::move(reader);
}

void BatchExchange::serve(net::Channel& channel) {
  for (;;) {
    const BatchOrder order = order_in(channel.receive());
    std::unique_lock lock(mutex_);
    const Reader reader = reader_;
    lock.unlock();
    reader(order, [&](std::span<const std::byte> bytes) { channel.write(bytes); });
    ++served_;
  }
}

void BatchExchange::use_samplers(const std::vector<std::string>& endpoints) {
  const std::scoped_lock lock(mutex_);
  samplers_.clear();
  for (const std::string& endpoint : endpoints) {
    if (!endpoint.empty()) samplers_.try_emplace(endpoint);
  }
  std::erase_if(idle_,
                [&](const auto& one) { return std::ranges::count(endpoints, one.first) == 0; });
}

bool BatchExchange::fetch(const BatchOrder& order, const std::vector<std::span<std::byte>>& tensors,
                          const std::stop_token& stop) {
  while (auto turn = next_turn()) {
    const std::string& endpoint = turn->endpoint;
    try {
      net::Channel channel = turn->channel ? std::move(*turn->channel) : connect_(endpoint);
      channel.cancel_when([&] { return stop.stop_requested() || !is_listed(endpoint); });
      channel.send(words_of(order));
      for (const std::span<std::byte> bytes : tensors) channel.read(bytes);
      channel.cancel_when(nullptr);
      const std::scoped_lock lock(mutex_);
      idle_.emplace(endpoint, std::move(channel));
      return true;
    } catch (const std::runtime_error& error) {
      if (stop.stop_requested()) return false;
      const std::scoped_lock lock(mutex_);
      if (!samplers_.contains(endpoint)) continue;
      samplers_[endpoint] = Clock::now() + time_to_rest;
      log_(concat("doing without the sampler at ", endpoint, " for ", time_to_rest.count(),
                  " s: ", error.what()));
    }
  }
  return false;
}

std::optional<BatchExchange::Turn> BatchExchange::next_turn() {
  const std::scoped_lock lock(mutex_);
  for (std::size_t tried = 0; tried < samplers_.size(); ++tried) {
    const auto place = static_cast<std::ptrdiff_t>(turns_++ % samplers_.size());
    const auto& [endpoint, resting_until] = *std::next(samplers_.begin(), place);
    if (Clock::now() < resting_until) continue;
    Turn turn{endpoint};
    if (auto idle = idle_.extract(endpoint)) turn.channel = std::move(idle.mapped());
    return turn;
  }
  return std::nullopt;
}

bool BatchExchange::is_listed(const std::string& endpoint) {
  const std::scoped_lock lock(mutex_);
  return samplers_.contains(endpoint);
}

}  // namespace troupe::cluster

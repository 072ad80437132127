#include "runtime/tables/push_combiner.hpp"

#include <algorithm>

namespace troupe::tables {

void PushCombiner::join() {
  const std::scoped_lock lock(mutex_);
  ++joined_;
}

void PushCombiner::leave() {
  const std::scoped_lock lock(mutex_);
  --joined_;
  changed_.notify_all();
}

void PushCombiner::push(Client& client, std::vector<Push> pushes) {
  std::ranges::for_each(pushes, fold_scales);
  std::unique_lock lock(mutex_);
  if (sum_.empty()) {
    sum_ = std::move(pushes);
  } else {
    for (std::size_t server = 0; server < pushes.size(); ++server)
      merge(sum_[server].gradients, pushes[server].gradients);
  }
  ++arrived_;
  const std::int64_t round = round_;
  changed_.wait(lock, stop_, [&] { return round_ != round || arrived_ == joined_; });
  if (round_ != round) return;
  if (stop_.stop_requested()) throw PeerError("a later generation has begun");

  for (std::size_t server = 0; server < sum_.size(); ++server)
    client.send(server, std::move(sum_[server]));
  client.flush();
  sum_.clear();
  arrived_ = 0;
  ++round_;
  changed_.notify_all();
}

}  // namespace troupe::tables

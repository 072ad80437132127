#include "runtime/tables/meeting.hpp"

#include <algorithm>

namespace troupe::tables {

void Meeting::join() {
  const std::scoped_lock lock(mutex_);
  ++joined_;
}

void Meeting::leave() {
  const std::scoped_lock lock(mutex_);
  --joined_;
  changed_.notify_all();
}

void Meeting::push(Client& client, std::vector<Push> pushes) {
  std::ranges::for_each(pushes, fold_scales);
  std::unique_lock lock(mutex_);
  if (sum_.empty()) {
    sum_ = std::move(pushes);
  } else {
    for (std::size_t shard = 0; shard < pushes.size(); ++shard)
      merge(sum_[shard].gradients, pushes[shard].gradients);
  }
  ++arrived_;
  const std::int64_t round = round_;
  changed_.wait(lock, stop_, [&] { return round_ != round || arrived_ == joined_; });
  if (round_ != round) return;
  if (stop_.stop_requested()) throw PeerError("a later generation has begun");

  for (std::size_t shard = 0; shard < sum_.size(); ++shard)
    client.send(shard, std::move(sum_[shard]));
  client.flush();
  sum_.clear();
  arrived_ = 0;
  ++round_;
  changed_.notify_all();
}

}  // namespace troupe::tables

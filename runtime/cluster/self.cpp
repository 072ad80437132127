#include "runtime/cluster/self.hpp"

#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "messages/text.hpp"

namespace troupe {

int Place::size() const {
  int total = 0;
  for (const auto& entry : counts) total += entry.second;
  return total;
}

int Place::trainer_rank() const {
  if (role == worker_role) return rank;
  throw std::invalid_argument(
      concat("a ", printable(role), " does not train, so it has no trainer rank"));
}

}  // namespace troupe

namespace troupe::cluster {
namespace {

struct Self {
  std::mutex mutex;
  std::condition_variable changed;
  Place place;
  MemberId member = 0;
  Generation generation = 0;  ///< 0 while it has no rank
  std::int64_t barriers_passed = 0;
  std::function<void(const barrier_reached&)> send;
};

Self& self() {
  static Self one;
  return one;
}

}  // namespace

Place own_place() {
  const std::scoped_lock lock(self().mutex);
  return self().place;
}

void wait_at_role_barrier() {
  Self& own = self();
  std::unique_lock lock(own.mutex);
  if (own.place.role == spare_role || !own.send) return;
  const Generation generation = own.generation;
  const std::int64_t passed = own.barriers_passed;
  if (generation > 0) own.send({generation, own.member});
  // The scheduler's leases and deadlines end the generation if some member never comes.
  own.changed.wait(lock, [&] {
    return generation == 0 || own.generation != generation || own.barriers_passed > passed;
  });
  if (own.barriers_passed == passed) throw PeerError("the generation ended at a role's barrier");
}

void updates::join(std::function<void(const barrier_reached&)> send) {
  const std::scoped_lock lock(self().mutex);
  self().send = std::move(send);
  self().place = {spare_role, 0, 0, {}};
}

void updates::take_place(const worker_accepted& place) {
  const std::scoped_lock lock(self().mutex);
  const RankedMember& row = place.row;
  self().place = {
      row.member.role, row.rank, row.global_rank, {place.counts.begin(), place.counts.end()}};
  self().member = row.member.id;
  self().generation = place.generation;
  self().changed.notify_all();
}

void updates::lose_place() {
  const std::scoped_lock lock(self().mutex);
  self().generation = 0;
  self().changed.notify_all();
}

void updates::pass(const barrier_passed& barrier) {
  const std::scoped_lock lock(self().mutex);
  if (barrier.generation == self().generation) ++self().barriers_passed;
  self().changed.notify_all();
}

}  // namespace troupe::cluster

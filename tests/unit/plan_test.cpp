#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <stdexcept>

#include "runtime/plan/balance.hpp"
#include "runtime/plan/buckets.hpp"
#include "runtime/plan/groups.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/plan/ranks.hpp"
#include "runtime/plan/threads.hpp"
#include "runtime/plan/timeline.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tests {
namespace {

TEST_CASE("ranks depend on the set of members, not on their order") {
  const std::vector<Member> ordered = {{5, "worker", "a", 0},
                                       {4, "worker", "a", 1},
                                       {3, "worker", "b", 0},
                                       {2, "sampler", "b", 0},
                                       {1, "server", "a", 0}};
  std::vector<Member> members(ordered.rbegin(), ordered.rend());
  do {
    std::vector<std::vector<int>> rows;
    for (const RankedMember& row : plan::assign_ranks(members)) {
      rows.push_back({static_cast<int>(row.member.id), row.global_rank, row.rank, row.local_rank,
                      row.local_count});
    }
    CHECK(rows ==
          std::vector<std::vector<int>>{
              {5, 0, 0, 0, 2}, {4, 1, 1, 1, 2}, {3, 2, 2, 0, 1}, {2, 3, 0, 0, 1}, {1, 4, 0, 0, 1}});
  } while (std::ranges::next_permutation(members, {}, &Member::id).found);

  CHECK(plan::trainer_rank(plan::assign_ranks(ordered)[2]) == 2);
  CHECK_THROWS_AS(plan::trainer_rank(plan::assign_ranks(ordered)[3]), std::invalid_argument);
}

TEST_CASE("all members of a group describe it alike") {
  WorkerPlan worker{.mesh = {2, 3, 2}, .ties = {{{0, 2}}}};
  for (int chunk = 0; chunk < 6; ++chunk) worker.net_map.push_back({chunk, 1, chunk % 3});
  std::map<std::int64_t, std::vector<int>> described;
  std::map<std::int64_t, std::set<int>> claimed_by;
  for (worker.rank = 0; worker.rank < worker.mesh.size(); ++worker.rank) {
    const std::vector<GroupPlan> groups = plan::groups_of(worker, 2);
    CHECK(std::ranges::is_sorted(groups, {}, &GroupPlan::index));
    for (const GroupPlan& group : groups) {
      const std::vector<int> ranks = plan::ranks_in(group, worker);
      CHECK(described.emplace(group.index, ranks).first->second == ranks);
      CHECK(group.first == ranks.front());
      claimed_by[group.index].insert(worker.rank);
    }
  }
  for (const auto& [index, ranks] : described) {
    const bool same = claimed_by[index] == std::set(ranks.begin(), ranks.end());
    CHECK(same);
  }
  // The job, two rings for each of 6 parts, 6 of shards, and 5 + 1 + 1 in each of 4 pipelines.
  CHECK(described.size() == 1 + 12 + 6 + 28);
}

TEST_CASE("every sample is dealt once an epoch, to any number of replicas") {
  for (const int replicas : {1, 2, 3, 7}) {
    for (const std::int64_t micro_batch : {1, 4, 16}) {
      std::vector<int> uses(50);
      for (int replica = 0; replica < replicas; ++replica) {
        const plan::Deal deal{50, 16, micro_batch, replicas, replica};
        std::vector<plan::Slice> own;
        for (Cursor cursor; cursor.epoch == 1; cursor = deal.batch_after(cursor)) {
          const plan::Span share = deal.share_at(cursor);
          for (auto number = share.begin; number < share.end; ++number) {
            own.push_back(deal.slice_of(cursor, number));
          }
        }
        for (std::size_t index = 0; index < own.size(); ++index) {
          for (int place = 0; place < own[index].count; ++place) {
            ++uses.at(own[index].start.offset + place);
          }
          plan::Slice next = own[(index + 1) % own.size()];
          next.start.epoch += index + 1 == own.size() ? 1 : 0;
          CHECK(deal.slice_after(own[index]) == next);
        }
      }
      CHECK(uses == std::vector<int>(50, 1));
    }
  }
}

TEST_CASE("a timeline knows where epochs end and evaluations fall") {
  const plan::Timeline timeline{
      .samples = 50, .batch = 16, .last_step = 10, .evaluation_period = 3};
  CHECK(timeline.cursor_of(6) == Cursor{2, 16});
  CHECK(timeline.samples_of(4) == 2);
  CHECK(timeline.next_boundary(4) == 4);
  CHECK(timeline.next_boundary(5) == 6);
  CHECK(timeline.evaluates_after(10));
  CHECK(!timeline.evaluates_after(8));
}

std::vector<std::int64_t> order_of(std::uint64_t seed, std::int64_t epoch, std::int64_t size) {
  const plan::Shuffle shuffle(seed, epoch, size);
  std::vector<std::int64_t> order(size);
  for (std::int64_t place = 0; place < size; ++place) order[place] = shuffle[place];
  return order;
}

TEST_CASE("a shuffle is a permutation, and another for each seed and epoch") {
  for (const std::int64_t size : {1, 2, 3, 255, 256, 257, 60000}) {
    std::vector<std::int64_t> order = order_of(1, 1, size);
    std::vector<std::int64_t> all(size);
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(order);
    CHECK(order == all);
  }
  CHECK(order_of(1, 1, 100) != order_of(1, 2, 100));
  CHECK(order_of(1, 1, 100) != order_of(2, 1, 100));
}

TEST_CASE("a shuffle gives each order about equally often") {
  std::map<std::vector<std::int64_t>, int> seen;
  for (int epoch = 1; epoch <= 24000; ++epoch) ++seen[order_of(0, epoch, 4)];
  CHECK(seen.size() == 24);
  for (const auto& entry : seen) CHECK(std::abs(entry.second - 1000) < 150);  // 5 deviations
}

TEST_CASE("each part of a draw's key matters") {
  const std::set keys = {plan::layer_key(0, 0, 0, 0), plan::layer_key(1, 0, 0, 0),
                         plan::layer_key(0, 1, 0, 0), plan::layer_key(0, 0, 1, 0),
                         plan::layer_key(0, 0, 0, 1), plan::parameter_key(0, "a"),
                         plan::parameter_key(0, "b"), plan::parameter_key(1, "a")};
  CHECK(keys.size() == 8);
}

TEST_CASE("tensors are padded to 64 bytes, and buckets cover them all") {
  const plan::FlatLayout layout = plan::lay_out({10, 16, 100, 1}, sizeof(float));
  CHECK(layout.places == std::vector<plan::Span>{{0, 10}, {16, 32}, {32, 132}, {144, 145}});
  const std::vector<plan::Bucket> buckets = plan::cut_into_buckets(layout, 32);
  REQUIRE(buckets.size() == 3);
  CHECK(buckets[0].tensors == plan::Span{0, 2});
  CHECK(buckets[1].elements == plan::Span{32, 144});
  CHECK(buckets[2].elements == plan::Span{144, 160});
}

TEST_CASE("balancing makes the dearest run as cheap as can be") {
  using Lengths = std::vector<std::int64_t>;
  CHECK(plan::balance({1, 1, 1, 1, 4}, 2) == Lengths{4, 1});
  CHECK(plan::balance({9, 1, 1, 1, 1}, 3) == Lengths{1, 2, 2});
  CHECK(plan::balance({5, 0, 0}, 3) == Lengths{1, 1, 1});
}

TEST_CASE("default threads follow the cores that other programs leave") {
  CHECK(plan::threads_for({.own = 1.9, .cores = 2}, 2, 2) == 2);
  CHECK(plan::threads_for({.own = 1.1, .idle = 0.8, .cores = 2}, 2, 2) == 2);  // it waits for data
  CHECK(plan::threads_for({.own = 1.5, .cores = 2}, 2, 2) == 1);
  CHECK(plan::threads_for({.own = 0.1, .cores = 2}, 2, 2) == 1);
  CHECK(plan::threads_for({.own = 1, .idle = 1, .cores = 2}, 1, 2) == 2);
  CHECK(plan::threads_for({.own = 63, .cores = 64}, 64, 64) == 63);
  CHECK(plan::threads_for({.own = 1, .idle = 1, .cores = 4}, 1, 2) == 2);
  // Two workers share what has become idle, and neither takes more than it was given.
  CHECK(plan::threads_for({.own = 4, .idle = 4, .cores = 16}, 4, 8) == 6);
  CHECK(plan::threads_for({.own = 4, .idle = 12, .cores = 16}, 4, 8) == 8);
}

}  // namespace
}  // namespace troupe::tests

#include <atomic>
#include <cmath>
#include <latch>
#include <limits>

#include "runtime/comm/cpu/reduce.hpp"
#include "runtime/comm/subgroups.hpp"
#include "tests/comm/cpu_groups.hpp"

namespace troupe::comm::testing {
namespace {

using namespace std::chrono_literals;

/// Asks for a stop when a rank first looks for a key with `phrase` in it.
class StoppingRendezvous final : public Rendezvous {
 public:
  explicit StoppingRendezvous(std::string phrase) : phrase_(std::move(phrase)) {}

  void set(const std::string& key, const std::string& value) override { store_.set(key, value); }
  std::string get(const std::string& key, Clock::time_point deadline,
                  const std::stop_token& stop) override {
    if (key.find(phrase_) != std::string::npos) source.request_stop();
    return store_.get(key, deadline, stop);
  }

  std::stop_source source;

 private:
  std::string phrase_;
  MemoryRendezvous store_;
};

TEST_CASE("connecting names the ranks that never arrived") {
  for_each_cpu_group([](const CpuGroup& kind) {
    auto options = kind.options(3);
    options.timeout = 20ms;
    expect_error(Error::Kind::timed_out, "ranks 1, 2 never arrived", [&] { kind(options); });
  });
}

TEST_CASE("a stop ends an attempt to connect, at any stage") {
  for (const std::string stage : {"shm/offer", "shm/obstacle", "tcp/endpoint", "tcp/ready"}) {
    const auto rendezvous = std::make_shared<StoppingRendezvous>(stage);
    auto options = two_level.options(3);
    options.rendezvous = rendezvous;
    options.stop = rendezvous->source.get_token();
    on_threads(options, [](const GroupOptions& own) {
      CHECK_THROWS_AS(two_level(own)->barrier().wait(), Error);
    });
  }
}

TEST_CASE("bad options are refused") {
  auto options = two_level.options(2);
  CHECK_THROWS_AS(over_shm(options), std::invalid_argument);
  options.timeout = 0ms;
  CHECK_THROWS_AS(two_level(options), std::invalid_argument);
  options = options_for(2);
  options.rank = 2;
  CHECK_THROWS_AS(over_gloo(options), std::invalid_argument);
}

TEST_CASE("one thread may wait on its groups in another order than its peer") {
  for_each_cpu_group([](const CpuGroup& kind) {
    auto second_options = kind.options(2);
    on_threads(over_shm.options(2), [&](const GroupOptions& own) {
      const auto first = over_shm(own);
      auto options = second_options;
      options.rank = own.rank;
      const auto second = kind(options);
      std::vector<float> one(1 << 21, 1);
      std::vector<float> two(1 << 21, 2);
      auto early = first->all_reduce(floats(one), Reduction::sum);
      if (own.rank == 0) early.wait();
      second->all_reduce(floats(two), Reduction::sum).wait();
      early.wait();
      CHECK((all_are(one, 2) && all_are(two, 4)));
      second->barrier().wait();
    });
  });
}

TEST_CASE("a sender runs only so far ahead of its receiver, and nothing is lost") {
  constexpr int messages = 400;
  std::latch has_looked(1);
  with_groups(over_gloo, over_gloo.options(2), [&](Group& group) {
    std::vector<float> values(1 << 18, static_cast<float>(group.rank()));
    if (group.rank() == 0) {
      has_looked.wait();
      for (int count = 0; count < messages; ++count) group.recv(floats(values), 1).wait();
      CHECK(all_are(values, 1));
      return;
    }
    std::vector<Work> sends(messages);
    for (Work& send : sends) send = group.send(floats(values), 0);
    sends[255].wait();
    CHECK(!sends.back().poll());
    has_looked.count_down();
    sends.back().wait();
  });
}

TEST_CASE("background progress needs no call from the waiting rank") {
  std::latch done(1);
  with_groups(over_shm, options_for(2, Progress::background), [&](Group& group) {
    std::vector<float> values(1 << 21, 1);
    auto work = group.all_reduce(floats(values), Reduction::sum);
    if (group.rank() == 1) done.wait();
    work.wait();
    if (group.rank() == 0) done.count_down();
    CHECK(all_are(values, 2));
  });
}

TEST_CASE("closing a group ends its operations, and their handles outlive it") {
  for_each_cpu_group([](const CpuGroup& kind) {
    on_threads(kind.options(3), [&](const GroupOptions& own) {
      auto group = kind(own);
      auto never = group->recv({}, (own.rank + 1) % 3);
      if (own.rank == 0) group.reset();
      expect_error(own.rank == 0 ? Error::Kind::aborted : Error::Kind::peer_failed, "it was closed",
                   [&] { never.wait(); });
    });
  });
}

TEST_CASE("a rank may close its group as soon as its last operation ends") {
  for_each_cpu_group([](const CpuGroup& kind) {
    for (int attempt = 0; attempt < 10; ++attempt) {
      on_threads(kind.options(3), [&](const GroupOptions& own) {
        std::vector<float> values(100'000, 1);
        kind(own)->all_reduce(floats(values), Reduction::sum).wait();
        CHECK(all_are(values, 3));
      });
    }
  });
}

TEST_CASE("subgroups overlap, and rank their members in the given order") {
  const auto backend = make_cpu_backend(CpuTransport::automatic);
  const std::vector<Subgroup> subgroups = {{backend->create_id(), {2, 0}},
                                           {backend->create_id(), {3, 1, 0}},
                                           {backend->create_id(), {1}}};
  on_threads(two_level.options(4), [&](const GroupOptions& own) {
    const auto job = backend->connect(own);
    CHECK_THROWS_AS(connect_subgroups(*backend, *job, own, {{"twice", {1, 1}}}),
                    std::invalid_argument);
    const auto groups = connect_subgroups(*backend, *job, own, subgroups);
    for (std::size_t index = 0; index < groups.size(); ++index) {
      const auto& members = subgroups[index].ranks;
      CHECK((groups[index] != nullptr) ==
            (std::count(members.begin(), members.end(), own.rank) > 0));
      if (!groups[index]) continue;
      std::vector<int> seen(members.size());
      groups[index]
          ->all_gather({&own.rank, 1, DataType::int32}, {seen.data(), seen.size(), DataType::int32})
          .wait();
      CHECK(seen == members);
    }
    job->barrier().wait();
  });
}

template <class T>
T combined(DataType type, Reduction reduction, T one, T other) {
  const std::array sources = {reinterpret_cast<const std::byte*>(&one),
                              reinterpret_cast<const std::byte*>(&other)};
  T result{};
  Reducer{type, reduction, 2}(sources, reinterpret_cast<std::byte*>(&result), sizeof(T));
  return result;
}

TEST_CASE("integers wrap and round towards zero, and a NaN wins a minimum or a maximum") {
  using Limits = std::numeric_limits<std::int32_t>;
  CHECK(combined(DataType::int32, Reduction::sum, Limits::max(), 1) == Limits::min());
  CHECK(combined(DataType::int32, Reduction::average, -3, 0) == -1);
  for (const auto reduction : {Reduction::min, Reduction::max}) {
    CHECK(std::isnan(combined(DataType::float32, reduction, NAN, 1.0F)));
    CHECK(std::isnan(combined(DataType::float32, reduction, 1.0F, NAN)));
  }
}

}  // namespace
}  // namespace troupe::comm::testing

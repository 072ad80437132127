#include <doctest/doctest.h>

#include "runtime/comm/subgroups.hpp"
#include "tests/gpu/nccl/fixture.hpp"

namespace troupe::gpu_test {
namespace {

using namespace comm;

// The stand-in moves any size at once, so large buffers would only cost time.
constexpr suite::Options small = {.large_count = 10'007};

TEST_CASE_FIXTURE(Gpus, "NCCL groups pass the conformance suite") {
  for (const int ranks : {1, 2, 3, 4, 8}) {
    run(ranks, [](Rank& rank) { suite::check_operations(*rank.connect(), rank, small); });
  }
  CHECK(machine.counts().in_progress_answers > 0);
}

TEST_CASE_FIXTURE(Gpus, "they pass it while they check calls") {
  for (const int ranks : {1, 3}) {
    run(ranks, [](Rank& rank) {
      auto options = rank.options();
      options.check_calls = true;
      suite::check_operations(*rank.connect(options), rank, small);
    });
  }
}

TEST_CASE_FIXTURE(Gpus, "mismatched collectives are named, and never reach NCCL") {
  using enum suite::Mismatch;
  for (const auto mismatch : {kind, count, type, reduction, root}) {
    run(3, [&](Rank& rank) {
      auto options = rank.options();
      options.check_calls = true;
      const auto group = rank.connect(options);
      suite::check_mismatch(*group, rank, mismatch);
      rank.meet();
    });
  }
}

TEST_CASE_FIXTURE(Gpus, "a receive of the wrong size is named on both ranks") {
  run(2, [](Rank& rank) {
    auto options = rank.options();
    options.check_calls = true;
    const auto group = rank.connect(options);
    Floats data(5 + rank.index());
    auto work =
        rank.index() == 1 ? group->send(buffer_of(data), 0) : group->recv(buffer_of(data), 1);
    check_error(error_of([&] { work.wait(); }), Error::Kind::mismatch,
                "rank 1 called send(6 float32) but rank 0 called recv(5 float32)");
  });
}

TEST_CASE_FIXTURE(Gpus, "overlapping subgroups share each GPU") {
  run(3, [](Rank& rank) {
    const auto options = rank.options();
    const auto job = rank.connect(options);
    const std::vector<Subgroup> pairs = {
        {rank.options().id, {0, 1}}, {rank.options().id, {2, 1}}, {rank.options().id, {0, 2}}};
    const auto groups = connect_subgroups(rank.device().backend(), *job, options, pairs);

    std::vector<Floats> data(pairs.size(), {static_cast<float>(1 << rank.index())});
    for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
      if (!groups[pair]) continue;
      groups[pair]->all_reduce(buffer_of(data[pair]), Reduction::sum).order_before_compute();
    }
    rank.synchronize();
    const Floats sums = {3, 6, 5};
    for (std::size_t pair = 0; pair < pairs.size(); ++pair) {
      if (groups[pair]) CHECK(data[pair][0] == sums[pair]);
    }
  });
}

TEST_CASE_FIXTURE(Gpus, "an id must be NCCL's, and fresh") {
  run(1, [](Rank& rank) {
    auto options = rank.options();
    rank.connect(options);
    CHECK_THROWS_AS(rank.connect(options), std::invalid_argument);
    options.id = "0123";
    CHECK_THROWS_WITH(rank.connect(options), "'0123' is not an id of the NCCL backend");
  });
}

}  // namespace
}  // namespace troupe::gpu_test

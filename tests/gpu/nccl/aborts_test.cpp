// An abort must get through whatever the driver is doing, and must not pass for a result.

#include <thread>

#include <doctest/doctest.h>

#include "tests/gpu/nccl/fixture.hpp"

namespace troupe::gpu_test {
namespace {

using namespace comm;
using namespace std::chrono_literals;
using enum Error::Kind;

TEST_CASE_FIXTURE(Gpus, "a barrier fails behind a peer's aborted kernels, which end well here") {
  SUBCASE("that send what they have") { machine.set({.lost_peers_are_noticed = false}); }
  SUBCASE("that send what an earlier barrier left") {
    machine.set({.lost_peers_are_noticed = false, .aborts_send_old_data = true});
  }
  run(2, [](Rank& rank) {
    const auto ring = rank.connect();
    const auto job = rank.connect();
    Floats gradients(1000, 1);
    Floats vote = {1};
    if (rank.is_last()) rank.meet();
    ring->all_reduce(buffer_of(gradients), Reduction::sum).order_before_compute();
    job->all_reduce(buffer_of(vote), Reduction::sum).order_before_compute();
    if (rank.is_last()) {
      rank.synchronize();
      CHECK(is_poisoned(gradients));
      CHECK(vote[0] == 2);
      check_error(error_of([&] {
                    job->barrier().order_before_compute();
                    rank.synchronize();
                  }),
                  peer_failed, "enough");
    } else {
      job->barrier().order_before_compute();
      ring->abort("enough");
      check_error(error_of([&] { rank.synchronize(); }), aborted, "enough");
      rank.meet();
    }
  });
}

/// Frees memory behind a collective that the last rank never calls, and so holds the driver's lock
/// until something aborts it. Gives the error.
Error block_in_driver(Rank& rank, Group& group) {
  Floats data = {1};
  auto pinned = rank.device().allocate_host(1);
  group.all_reduce(buffer_of(data), Reduction::sum).order_before_compute();
  pinned.reset();
  CHECK(is_poisoned(data));
  return error_of([&] { rank.synchronize(); });
}

TEST_CASE_FIXTURE(Gpus, "a thread that is blocked inside CUDA is freed") {
  const auto await_block = [&] {
    eventually([&] { return machine.counts().freeing_threads > 0; });
  };
  SUBCASE("by a lost peer") {
    run(2, [&](Rank& rank) {
      const auto group = rank.connect();
      rank.meet();
      if (!rank.is_last()) return check_error(block_in_driver(rank, *group), peer_failed, "enough");
      await_block();
      group->abort("enough");
    });
  }
  SUBCASE("by an abort") {
    run(2, [&](Rank& rank) {
      const auto group = rank.connect();
      rank.meet();
      if (!rank.is_last()) {
        const std::jthread aborter([&] {
          await_block();
          group->abort("enough");
        });
        check_error(block_in_driver(rank, *group), aborted, "enough");
      }
      rank.meet();
    });
  }
  SUBCASE("by the deadline") {
    timeouts.diagnosis = 50ms;
    run(2, [&](Rank& rank) {
      const auto group = connect_impatiently(rank);
      if (!rank.is_last()) check_error(block_in_driver(rank, *group), timed_out, "never arrived");
      rank.meet();
    });
  }
}

}  // namespace
}  // namespace troupe::gpu_test

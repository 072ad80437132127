// The stand-in is worth only what it catches: here each of its rules is broken on purpose.

#include <array>
#include <thread>

#include <doctest/doctest.h>
#include <nccl.h>

#include "runtime/cuda/api/runtime.hpp"
#include "tests/gpu/nccl/fixture.hpp"

namespace troupe::stand_in {
namespace {

using gpu_test::Floats;
using Pair = std::array<ncclComm_t, 2>;
using Priority = cuda::Stream::Priority;

/// Two GPUs, driven from one thread with NCCL's own calls.
struct Bare {
  ~Bare() {
    machine.set({.deadlock_after = {}});
    for (ncclComm_t comm : open) ncclCommAbort(comm);
    machine.take_breaches();
  }

  static cuda::Stream stream_on(int gpu, Priority priority = Priority::high) {
    cuda::select_gpu(gpu);
    return cuda::Stream(priority);
  }

  static ncclUniqueId fresh_id() {
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    return id;
  }

  static ncclResult_t settle(ncclComm_t comm) {
    ncclResult_t status = ncclInProgress;
    for (int polls = 0; polls < 10 && status == ncclInProgress; ++polls) {
      ncclCommGetAsyncError(comm, &status);
    }
    return status;
  }

  ncclComm_t join(const ncclUniqueId& id, int rank, int gpu, int blocking = 0) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    cuda::select_gpu(gpu);
    ncclComm_t comm = nullptr;
    if (ncclCommInitRankConfig(&comm, 2, id, rank, &config) == ncclInProgress) open.push_back(comm);
    return comm;
  }

  Pair connect() {
    const auto id = fresh_id();
    const Pair pair = {join(id, 0, 0), join(id, 1, 1)};
    for (ncclComm_t comm : pair) REQUIRE(settle(comm) == ncclSuccess);
    return pair;
  }

  ncclResult_t sum(const Pair& pair, int rank, std::size_t count = 1) {
    cuda::select_gpu(rank);
    return ncclAllReduce(data[rank].data(), data[rank].data(), count, ncclFloat32, ncclSum,
                         pair[rank], streams[rank].handle());
  }

  /// Connected, and past its first use.
  Pair warm_pair() {
    const Pair pair = connect();
    for (const int rank : {0, 1}) sum(pair, rank);
    for (ncclComm_t comm : pair) REQUIRE(settle(comm) == ncclSuccess);
    run_until_stuck();
    return pair;
  }

  void launch_sum(const Pair& pair, int rank) {
    sum(pair, rank);
    REQUIRE(settle(pair[rank]) == ncclSuccess);
  }

  bool caught(Rule rule) { return machine.take_breaches() == std::vector{rule}; }

  Machine machine;
  std::array<Floats, 2> data = {Floats{1, 1}, Floats{1, 1}};
  std::array<cuda::Stream, 2> streams = {stream_on(0), stream_on(1)};
  std::vector<ncclComm_t> open;
};

TEST_CASE_FIXTURE(Bare, "the stand-in defers calls, first use and kernels") {
  const Pair pair = connect();
  CHECK(sum(pair, 0) == ncclInProgress);
  CHECK(settle(pair[0]) == ncclInProgress);
  launch_sum(pair, 1);
  CHECK(settle(pair[0]) == ncclSuccess);
  CHECK_FALSE(streams[0].has_stopped());
  run_until_stuck();
  CHECK(data[0] == Floats{2, 1});
  CHECK(machine.take_breaches().empty());
}

TEST_CASE_FIXTURE(Bare, "the stand-in gives wrong results where an event is missing") {
  const Pair pair = warm_pair();
  auto compute = stream_on(0, Priority::normal);
  launch_sum(pair, 1);
  SUBCASE("from compute to communication") {
    Gate gate(compute.handle());
    launch(compute.handle(), [&] { data[0][0] = 40; });
    launch_sum(pair, 0);
    run_until_stuck();
    CHECK(data[1][0] == 4);
  }
  SUBCASE("from communication to compute") {
    Floats seen;
    launch_sum(pair, 0);
    launch(compute.handle(), [&] { seen = {data[0][0]}; });
    run_until_stuck();
    CHECK(gpu_test::is_poisoned(seen));
  }
}

TEST_CASE_FIXTURE(Bare, "the stand-in catches misuse of CUDA") {
  cuda::Event event;
  SUBCASE("a thread that has selected no GPU") {
    std::jthread([&] { streams[1].record(event); }).join();
    CHECK(caught(Rule::select_a_gpu_first));
  }
  SUBCASE("a stream tied to the default stream") {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithPriority(&stream, cudaStreamDefault, 0);
    CHECK(caught(Rule::use_non_blocking_streams));
  }
  SUBCASE("a copy from pageable memory") {
    streams[1].upload(data[0].data(), data[1].data(), sizeof(float));
    CHECK(caught(Rule::copy_from_pinned_memory));
  }
  SUBCASE("a blocking wait") {
    cudaStreamSynchronize(streams[1].handle());
    CHECK(caught(Rule::never_block_on_a_stream));
  }
}

TEST_CASE_FIXTURE(Bare, "the stand-in catches misuse while connecting") {
  const auto id = fresh_id();
  ncclComm_t first = join(id, 0, 0);
  SUBCASE("a blocking communicator") {
    join(id, 1, 1, /*blocking=*/1);
    CHECK(caught(Rule::use_non_blocking_communicators));
  }
  SUBCASE("an id that is used again") {
    join(id, 0, 0);
    CHECK(caught(Rule::use_a_fresh_id));
  }
  SUBCASE("two ranks on one GPU") {
    join(id, 1, 0);
    CHECK(caught(Rule::one_rank_per_gpu));
    CHECK(settle(first) == ncclInvalidUsage);
  }
  SUBCASE("a call before it has connected") {
    sum({first}, 0);
    CHECK(caught(Rule::poll_while_in_progress));
  }
  SUBCASE("a communicator that is left open") {
    machine.audit();
    CHECK(caught(Rule::release_every_communicator));
  }
}

TEST_CASE_FIXTURE(Bare, "the stand-in catches misuse of operations") {
  const Pair pair = warm_pair();
  SUBCASE("a call while the last is in progress") {
    sum(pair, 0);
    sum(pair, 0);
    CHECK(caught(Rule::poll_while_in_progress));
  }
  SUBCASE("an event recorded before the kernel is launched") {
    cuda::Event event;
    sum(pair, 1);
    streams[1].record(event);
    CHECK(caught(Rule::poll_while_in_progress));
  }
  SUBCASE("ranks that disagree") {
    sum(pair, 0, 1);
    sum(pair, 1, 2);
    CHECK(caught(Rule::calls_must_match));
  }
  SUBCASE("a receive of another type") {
    ncclSend(data[0].data(), 1, ncclFloat32, 1, pair[0], streams[0].handle());
    ncclRecv(data[1].data(), 1, ncclInt32, 0, pair[1], streams[1].handle());
    CHECK(caught(Rule::calls_must_match));
  }
  SUBCASE("sends in both directions, not grouped with their receives") {
    for (const int rank : {0, 1}) {
      ncclSend(data[rank].data(), 1, ncclFloat32, 1 - rank, pair[rank], streams[rank].handle());
    }
    CHECK(caught(Rule::no_opposing_sends));
  }
  SUBCASE("two communicators in two orders") {
    const Pair other = warm_pair();
    launch_sum(pair, 0);
    launch_sum(other, 0);
    launch_sum(other, 1);
    CHECK(caught(Rule::one_launch_order));
  }
}

TEST_CASE_FIXTURE(Bare, "the stand-in catches misuse after a fault") {
  const Pair pair = warm_pair();
  launch_sum(pair, 0);
  SUBCASE("reading an aborted operation's buffer") {
    ncclCommAbort(pair[0]);
    CHECK(gpu_test::is_poisoned({data[0][0]}));
  }
  SUBCASE("going on after an error") {
    ncclCommAbort(pair[1]);
    CHECK(settle(pair[0]) == ncclRemoteError);
    sum(pair, 0);
    CHECK(caught(Rule::abort_after_an_error));
  }
  SUBCASE("polling after an abort") {
    ncclCommAbort(pair[0]);
    settle(pair[0]);
    CHECK(caught(Rule::no_use_after_release));
  }
  SUBCASE("destroying with an operation in flight") {
    ncclCommDestroy(pair[0]);
    CHECK(caught(Rule::destroy_only_when_idle));
  }
  SUBCASE("aborting one communicator while another is stuck") {
    const Pair other = connect();
    machine.set({.deadlock_after = {}});
    ncclCommAbort(other[0]);
    CHECK(caught(Rule::abort_together));
  }
  SUBCASE("aborting while another thread is inside a call") {
    machine.set({.calls_linger = true});
    const std::jthread poller([&] { settle(pair[0]); });
    gpu_test::eventually([&] { return machine.counts().lingering_threads == 1; });
    ncclCommAbort(pair[0]);
    CHECK(caught(Rule::one_thread_at_a_time));
    machine.set({});
  }
}

}  // namespace
}  // namespace troupe::stand_in

// The real module, on real GPUs, with a process for each rank.

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <stop_token>

#include <ATen/ATen.h>
#include <doctest/doctest.h>
#include <unistd.h>

#include "apps/bench/launch/local_ranks.hpp"
#include "messages/text.hpp"
#include "runtime/device/open.hpp"
#include "tests/gpu/support/rank.hpp"

namespace troupe::gpu_test {
namespace {

using namespace comm;

constexpr unsigned rank_life_seconds = 180;

at::TensorOptions on_gpu(const device::Device& gpu) {
  return at::Device(at::kCUDA, static_cast<at::DeviceIndex>(gpu.index()));
}

std::unique_ptr<device::Device> open_gpu_for(int rank, int ranks) {
  const int gpus = static_cast<int>(device::usable_gpus().size());
  if (gpus < ranks) {
    // NCCL refuses two ranks on one GPU, unless it takes them to be on two hosts.
    setenv("NCCL_HOSTID", concat("troupe-test-", rank).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET", "Socket", 1);
  }
  return device::open_gpu(gpus == 0 ? 0 : rank % gpus);
}

/// This process never touches CUDA, so that its children can.
bench::LocalRanks start(int ranks, const std::function<void(Rank&)>& body) {
  const auto run_rank = [&](int index, const std::shared_ptr<Rendezvous>& rendezvous) {
    alarm(rank_life_seconds);
    const auto gpu = open_gpu_for(index, ranks);
    Rank rank(index, ranks, rendezvous, *gpu, [&](std::size_t bytes) {
      const auto tensor = at::empty(static_cast<long>(bytes), on_gpu(*gpu).dtype(at::kByte));
      return std::shared_ptr<std::byte>(static_cast<std::byte*>(tensor.data_ptr()),
                                        [tensor](std::byte*) {});
    });
    body(rank);
  };
  return {ranks, run_rank};
}

void check_all_ranks(int ranks, const std::function<void(Rank&)>& body) {
  const auto failure = start(ranks, body).first_failure();
  if (failure) FAIL("rank " << failure->rank << " of " << ranks << ": " << failure->cause);
}

void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

Buffer buffer_of(const at::Tensor& tensor) {
  return {tensor.data_ptr(), static_cast<std::size_t>(tensor.numel()), DataType::float32};
}

/// Ones, which the GPU takes long enough over that an unordered stream would overtake it.
at::Tensor slow_ones(const device::Device& gpu) {
  constexpr long side = 2048;
  auto matrix = at::ones({side, side}, on_gpu(gpu));
  for (int round = 0; round < 40; ++round) matrix = at::mm(matrix, matrix).div_(side);
  return matrix;
}

void check_sum(Rank& rank, Group& group) {
  const auto data = at::ones(1000, on_gpu(rank.device()));
  group.all_reduce(buffer_of(data), Reduction::sum).order_before_compute();
  rank.synchronize();
  expect(data.eq(group.size()).all().item<bool>(), "a sum is wrong");
}

TEST_CASE("copies and LibTorch's kernels share the compute stream") {
  check_all_ranks(1, [](Rank& rank) {
    const auto factor = at::empty(1, on_gpu(rank.device()));
    const float seven = 7;
    rank.upload(factor.data_ptr(), &seven, sizeof seven);
    const auto product = slow_ones(rank.device()).mul_(factor);
    float first = 0;
    rank.download(&first, product.data_ptr(), sizeof first);
    expect(first == seven, concat("read ", first, ", not 7"));
  });
}

TEST_CASE("NCCL groups pass the conformance suite") {
  for (const int ranks : {1, 2, 3}) {
    check_all_ranks(ranks, [](Rank& rank) {
      auto options = rank.options();
      options.check_calls = rank.size() == 3;
      const auto group = rank.connect(options);
      suite::check_operations(*group, rank);
      rank.meet();
    });
  }
}

TEST_CASE("operations on two rings are ordered with compute, and the host waits once") {
  check_all_ranks(2, [](Rank& rank) {
    const std::array rings = {rank.connect(), rank.connect()};
    for (int step = 1; step <= 5; ++step) {
      std::vector<at::Tensor> buckets;
      std::vector<Work> reductions;
      for (const auto& ring : rings) {
        buckets.push_back(slow_ones(rank.device()).mul_(step + rank.index()));
        reductions.push_back(ring->all_reduce(buffer_of(buckets.back()), Reduction::sum));
      }
      for (auto& reduction : reductions) reduction.order_before_compute();
      const auto total = buckets[0] + buckets[1];
      const auto range = at::stack({total.min(), total.max()});
      std::array<float, 2> found{};
      rank.download(found.data(), range.data_ptr(), sizeof found);
      const auto expected = static_cast<float>(2 * (2 * step + 1));
      expect(found == std::array{expected, expected}, concat(join(found), " is not ", expected));
    }
    rank.meet();
  });
}

TEST_CASE("mismatched calls are named") {
  check_all_ranks(2, [](Rank& rank) {
    auto options = rank.options();
    options.check_calls = true;
    const auto group = rank.connect(options);
    suite::check_mismatch(*group, rank, suite::Mismatch::count);
    rank.meet();
  });
}

TEST_CASE("a timeout names the rank that never arrived") {
  check_all_ranks(2, [](Rank& rank) {
    // The first connection loads NCCL's kernels, which may take longer than the timeout below.
    rank.connect();
    auto options = rank.options();
    options.timeout = std::chrono::seconds(10);
    const auto group = rank.connect(options);
    suite::check_timeout(*group, rank);
    rank.meet();
  });
}

TEST_CASE("another thread can abort a group") {
  check_all_ranks(2, [](Rank& rank) {
    const auto group = rank.connect();
    rank.meet();
    suite::check_abort(*group, rank);
    rank.meet();
  });
}

TEST_CASE("a stop ends two stuck groups, and a new one works on the same GPUs") {
  check_all_ranks(2, [](Rank& rank) {
    std::stop_source stop;
    std::vector<std::unique_ptr<Group>> groups;
    for (int count = 0; count < 2; ++count) {
      auto options = rank.options();
      options.stop = stop.get_token();
      groups.push_back(rank.connect(options));
    }
    rank.meet();
    if (!rank.is_last()) {
      for (const auto& group : groups) group->barrier().order_before_compute();
    }
    rank.meet();
    stop.request_stop();
    const auto error = error_of([&] { rank.synchronize(); });
    expect(std::string(error.what()).find("stop") != std::string::npos, error.what());
    groups.clear();
    const auto group = rank.connect();
    check_sum(rank, *group);
    rank.meet();
  });
}

TEST_CASE("a barrier fails behind the kernels that a peer has aborted") {
  check_all_ranks(2, [](Rank& rank) {
    const auto group = rank.connect();
    const auto data = at::ones(1 << 20, on_gpu(rank.device()));
    group->all_reduce(buffer_of(data), Reduction::sum).wait();
    if (rank.is_last()) rank.meet();
    error_of([&] {
      group->all_reduce(buffer_of(data), Reduction::sum).order_before_compute();
      group->barrier().order_before_compute();
      if (!rank.is_last()) group->abort("enough");
      rank.device().synchronize(Clock::now() + std::chrono::seconds(5), {});
    });
    if (!rank.is_last()) rank.meet();
    rank.meet();
  });
}

TEST_CASE("a rank outlives a peer that is killed") {
  auto processes = start(2, [](Rank& rank) {
    auto group = rank.connect();
    check_sum(rank, *group);
    rank.meet();
    if (rank.is_last()) raise(SIGKILL);
    const auto error = error_of([&] {
      group->barrier().order_before_compute();
      // Over NVLink only the deadline tells.
      rank.device().synchronize(Clock::now() + std::chrono::seconds(10), {});
    });
    expect(std::string(error.what()).find("rank 1") != std::string::npos, error.what());
    group.reset();
    expect(slow_ones(rank.device()).min().item<float>() == 1, "the GPU no longer computes");
  });
  while (const auto ending = processes.next_ending()) {
    const bool as_planned = ending->rank == 0 ? ending->status == ExitStatus::done
                                              : ending->cause.ends_with(strsignal(SIGKILL));
    CHECK_MESSAGE(as_planned, ending->cause);
  }
}

}  // namespace
}  // namespace troupe::gpu_test

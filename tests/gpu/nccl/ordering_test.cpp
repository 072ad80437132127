#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include <doctest/doctest.h>

#include "tests/gpu/nccl/fixture.hpp"

namespace troupe::gpu_test {
namespace {

using namespace comm;
using stand_in::Gate;

/// A training step as the trainer makes it: buckets that go round two rings, and then the vote.
class Trainer {
 public:
  explicit Trainer(Rank& rank) : rank_(rank), rings_{rank.connect(), rank.connect()} {}

  void queue_step(float sample) {
    host()[0] = sample;
    rank_.device().upload(&batch_, host(), sizeof batch_);
    std::vector<Work> reductions;
    for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      compute([this, bucket] { buckets_[bucket] = batch_ * static_cast<float>(bucket + 1); });
      reductions.push_back(rings_[bucket % 2]->all_reduce({&buckets_[bucket], 1}, Reduction::sum));
    }
    for (auto& reduction : reductions) reduction.order_before_compute();
    compute([this] { vote_ = std::accumulate(buckets_.begin(), buckets_.end(), 0.0F); });
    rings_[0]->all_reduce({&vote_, 1}, Reduction::sum).order_before_compute();
    rank_.device().download(host() + 1, &vote_, sizeof vote_);
  }

  float finish_step() {
    rank_.synchronize();
    return host()[1];
  }

  /// What the vote gives when each of `ranks` has the same sample.
  static float vote_for(float sample, float ranks) {
    return sample * (1 + 2 + 3 + 4) * ranks * ranks;
  }

 private:
  float* host() { return reinterpret_cast<float*>(host_.get()); }
  void compute(std::function<void()> kernel) {
    stand_in::launch(compute_of(rank_), std::move(kernel));
  }

  Rank& rank_;
  std::shared_ptr<std::byte> host_ = rank_.device().allocate_host(2 * sizeof(float));
  float batch_ = 0;
  std::array<float, 4> buckets_{};
  float vote_ = 0;
  std::array<std::unique_ptr<Group>, 2> rings_;
};

TEST_CASE_FIXTURE(Gpus, "a whole step is queued while the GPU stands still") {
  run(3, [](Rank& rank) {
    Trainer trainer(rank);
    Gate gate(compute_of(rank));
    trainer.queue_step(2);
    stand_in::run_until_stuck();
    gate.open();
    CHECK(trainer.finish_step() == Trainer::vote_for(2, 3));
  });
}

TEST_CASE_FIXTURE(Gpus, "later steps create no event and never wait for the whole GPU") {
  run(2, [&](Rank& rank) {
    Trainer trainer(rank);
    {
      // Nothing of this step ends early, so it needs as many events as any can.
      const Gate gate(compute_of(rank));
      trainer.queue_step(0);
    }
    trainer.finish_step();
    rank.meet();
    const auto before = machine.counts();
    for (int step = 1; step <= 100; ++step) {
      trainer.queue_step(static_cast<float>(step));
      CHECK(trainer.finish_step() == Trainer::vote_for(static_cast<float>(step), 2));
    }
    CHECK(machine.counts().events_created == before.events_created);
    CHECK(machine.counts().whole_gpu_waits == before.whole_gpu_waits);
    rank.meet();
  });
}

TEST_CASE_FIXTURE(Gpus, "an operation follows earlier compute, and polling does not block") {
  run(2, [](Rank& rank) {
    const auto group = rank.connect();
    Floats data = {0};
    Gate gate(compute_of(rank));
    stand_in::launch(compute_of(rank), [&] { data[0] = 21; });
    auto work = group->all_reduce(buffer_of(data), Reduction::sum);
    for (int polls = 0; polls < 20; ++polls) CHECK_FALSE(work.poll());
    rank.meet();
    gate.open();
    eventually([&] { return work.poll(); });
    CHECK(data[0] == 42);
  });
}

TEST_CASE_FIXTURE(Gpus, "compute overlaps an operation until it is ordered behind it") {
  run(2, [](Rank& rank) {
    const auto group = rank.connect();
    Floats data = {21};
    float seen = 0;
    if (rank.is_last()) rank.meet();
    auto work = group->all_reduce(buffer_of(data), Reduction::sum);
    rank.synchronize();
    work.order_before_compute();
    stand_in::launch(compute_of(rank), [&] { seen = data[0]; });
    stand_in::run_until_stuck();
    if (!rank.is_last()) rank.meet();
    rank.synchronize();
    CHECK(seen == 42);
  });
}

TEST_CASE_FIXTURE(Gpus, "collectives are launched in the order of their calls, across groups") {
  run(2, [](Rank& rank) {
    // On the first group NCCL is slow to take them, and by different amounts on each rank.
    auto checked = rank.options();
    checked.check_calls = true;
    const std::array groups = {rank.connect(checked), rank.connect()};
    std::vector<Floats> data(12, {1});
    std::vector<Work> works;
    for (std::size_t index = 0; index < data.size(); ++index) {
      works.push_back(groups[index % 2]->all_reduce(buffer_of(data[index]), Reduction::sum));
      if (rank.is_last()) works.back().wait();
    }
    for (auto& work : works) work.wait();
    CHECK(data == std::vector<Floats>(12, {2}));
  });
}

TEST_CASE_FIXTURE(Gpus, "transfers both ways go on while nobody waits for them") {
  run(2, [](Rank& rank) {
    const auto group = rank.connect();
    const int peer = 1 - rank.index();
    Floats out = {static_cast<float>(rank.index())};
    Floats in = {-1};
    auto sent = group->send(buffer_of(out), peer);
    if (rank.is_last()) {
      sent.wait();
      group->recv(buffer_of(in), peer).wait();
      rank.meet();
    } else {
      auto received = group->recv(buffer_of(in), peer);
      rank.meet();
      received.wait();
      sent.wait();
    }
    CHECK(in[0] == peer);
  });
}

TEST_CASE_FIXTURE(Gpus, "a long backlog stays on the host, and cannot fill a stream") {
  run(2, [&](Rank& rank) {
    const auto group = rank.connect();
    Floats data(600, 1);
    Gate gate(compute_of(rank));
    Work last;
    for (float& value : data) last = group->all_reduce({&value, 1}, Reduction::sum);
    for (std::size_t polls = 0; polls < 2 * data.size(); ++polls) last.poll();
    rank.meet();
    CHECK(machine.counts().kernels_in_flight == 2 * 128);
    rank.meet();
    gate.open();
    last.wait();
    CHECK(data == Floats(600, 2));
  });
}

TEST_CASE_FIXTURE(Gpus, "a prefetch runs beside compute, and before what is ordered behind it") {
  run(1, [](Rank& rank) {
    device::Device& gpu = rank.device();
    const auto host = gpu.allocate_host(1);
    *host = std::byte{7};
    std::array<std::byte, 3> copies{};
    {
      const Gate gate(compute_of(rank));
      gpu.prefetch(copies.data(), host.get(), 1);
      stand_in::run_until_stuck();
      CHECK(copies[0] == *host);
    }
    rank.synchronize();
    std::byte seen{};
    for (std::byte& copy : copies) gpu.prefetch(&copy, host.get(), 1);
    gpu.order_prefetches_before_compute();
    stand_in::launch(compute_of(rank), [&] { seen = copies.back(); });
    rank.synchronize();
    CHECK(seen == *host);
  });
}

TEST_CASE_FIXTURE(Gpus, "a timer counts the wait for a slow GPU, and not that GPU's own work") {
  using namespace std::chrono_literals;
  run(2, [&](Rank& rank) {
    const auto group = rank.connect();
    const auto timer = rank.device().make_timer();
    Gate work(compute_of(rank));
    if (!rank.is_last()) work.open();
    timer->start();
    group->barrier().order_before_compute();
    timer->stop();
    stand_in::run_until_stuck();
    CHECK(timer->take() == 0s);
    rank.meet();
    if (rank.is_last()) machine.let_pass(3s);
    work.open();
    rank.synchronize();
    CHECK(timer->take() == (rank.is_last() ? 0s : 3s));
  });
}

TEST_CASE_FIXTURE(Gpus, "more barriers than a stream takes can be queued at once") {
  run(2, [](Rank& rank) {
    const auto group = rank.connect();
    Work last;
    for (int count = 0; count < 300; ++count) last = group->barrier();
    CHECK_NOTHROW(last.wait());
  });
}

TEST_CASE_FIXTURE(Gpus, "closing a group lets what was ordered before compute finish") {
  run(2, [](Rank& rank) {
    Floats data = {1};
    rank.connect()->all_reduce(buffer_of(data), Reduction::sum).order_before_compute();
    rank.synchronize();
    CHECK(data[0] == 2);
  });
}

}  // namespace
}  // namespace troupe::gpu_test

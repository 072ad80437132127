#include <array>
#include <atomic>
#include <stop_token>
#include <thread>

#include <doctest/doctest.h>

#include "runtime/comm/joining.hpp"
#include "tests/gpu/nccl/fixture.hpp"

namespace troupe::gpu_test {
namespace {

using namespace comm;
using namespace std::chrono_literals;
using enum Error::Kind;
using stand_in::Gate;

/// Calls `action` on another thread once that many NCCL kernels are on the GPUs.
std::jthread once_in_flight(const stand_in::Machine& machine, int kernels,
                            std::function<void()> action) {
  return std::jthread([&machine, kernels, action = std::move(action)] {
    eventually([&] { return machine.counts().kernels_in_flight >= kernels; });
    action();
  });
}

TEST_CASE_FIXTURE(Gpus, "a timeout names the rank that never arrived") {
  timeouts.diagnosis = 2s;
  run(3, [](Rank& rank) {
    const auto group = connect_impatiently(rank);
    suite::check_timeout(*group, rank);
    rank.meet();
  });
}

TEST_CASE_FIXTURE(Gpus, "a timeout tells a frozen GPU from a rank that made no call") {
  timeouts.diagnosis = 2s;
  machine.set({.lost_peers_are_noticed = false});
  run(2, [&](Rank& rank) {
    const auto group = connect_impatiently(rank);
    Floats data = {1};
    Gate gate(compute_of(rank));
    if (!rank.is_last()) gate.open();
    auto work = group->all_reduce(buffer_of(data), Reduction::sum);
    if (!rank.is_last()) {
      check_error(error_of([&] { work.wait(); }), timed_out, "sum): all ranks arrived");
    }
    rank.meet();
    gate.open();
    if (rank.is_last()) error_of([&] { group->barrier().wait(); });
  });
}

TEST_CASE_FIXTURE(Gpus, "the first transfer to or from a rank has a deadline too") {
  timeouts.diagnosis = 200ms;
  for (const bool sends : {true, false}) {
    run(2, [&](Rank& rank) {
      const auto group = connect_impatiently(rank);
      Floats data = {1};
      if (!rank.is_last()) {
        auto work = sends ? group->send(buffer_of(data), 1) : group->recv(buffer_of(data), 1);
        check_error(error_of([&] { work.wait(); }), timed_out, "float32): rank 1 never arrived");
      }
      rank.meet();
    });
  }
}

TEST_CASE_FIXTURE(Gpus, "a deadline is enforced while the device's thread is elsewhere") {
  timeouts.diagnosis = 200ms;
  run(2, [&](Rank& rank) {
    const auto group = connect_impatiently(rank);
    if (!rank.is_last()) {
      auto work = group->barrier();
      eventually([&] { return machine.counts().open_communicators == 1; });
      check_error(error_of([&] { work.poll(); }), timed_out, "rank 1 never arrived");
    }
    rank.meet();
  });
}

TEST_CASE_FIXTURE(Gpus, "connecting names the missing ranks, and can be stopped") {
  run(3, [](Rank& rank) {
    auto late = rank.options();
    auto stopped = rank.options();
    if (rank.index() != 0) return;
    late.timeout = 10ms;
    check_error(error_of([&] { rank.connect(late); }), timed_out, "ranks 1, 2 never arrived");
    std::stop_source stop;
    stopped.stop = stop.get_token();
    const std::jthread thread([&] { stop.request_stop(); });
    check_error(error_of([&] { rank.connect(stopped); }), aborted, "stop");
  });
}

TEST_CASE_FIXTURE(Gpus, "a stop reaches a rank whose peer froze while NCCL was connecting") {
  run(2, [&](Rank& rank) {
    auto options = rank.options();
    if (rank.is_last()) {
      exchange(options, "joined", "", Clock::now() + generous);
      return;
    }
    std::stop_source stop;
    options.stop = stop.get_token();
    const std::jthread stopper([&] {
      eventually([&] { return machine.counts().open_communicators == 1; });
      stop.request_stop();
    });
    check_error(error_of([&] { rank.connect(options); }), aborted, "it was told to stop");
  });
}

TEST_CASE_FIXTURE(Gpus, "any thread can abort a group") {
  for (const int ranks : {2, 4}) {
    run(ranks, [](Rank& rank) {
      const auto group = rank.connect();
      rank.meet();
      suite::check_abort(*group, rank);
      rank.meet();
    });
  }
}

TEST_CASE_FIXTURE(Gpus, "one abort ends all that is stuck on a GPU before any error is thrown") {
  run(2, [&](Rank& rank) {
    const std::array groups = {rank.connect(), rank.connect(), rank.connect()};
    std::vector<Floats> data(4, {1});
    (rank.is_last() ? groups[0]->send(buffer_of(data[3]), 0)
                    : groups[0]->recv(buffer_of(data[3]), 1))
        .wait();
    rank.meet();
    if (!rank.is_last()) {
      auto received = groups[0]->recv(buffer_of(data[3]), 1);
      for (const int index : {0, 1, 2}) {
        groups[index]->all_reduce(buffer_of(data[index]), Reduction::sum).order_before_compute();
      }
      const auto aborter = once_in_flight(machine, 4, [&] { groups[1]->abort("enough"); });
      check_error(error_of([&] { rank.synchronize(); }), aborted, "enough");
      CHECK(machine.counts().kernels_in_flight == 0);
      for (const auto& values : data) CHECK(is_poisoned(values));
      check_error(error_of([&] { received.poll(); }), aborted, "enough");
    }
    rank.meet();
  });
}

TEST_CASE_FIXTURE(Gpus, "peers learn why a rank left, and new groups work on the same GPUs") {
  run(3, [&](Rank& rank) {
    Floats data = {1};
    auto group = rank.connect();
    rank.meet();
    if (rank.index() == 1) {
      once_in_flight(machine, 2, [&] { group->abort("its disk is full"); });
    } else {
      auto work = group->all_reduce(buffer_of(data), Reduction::sum);
      check_error(error_of([&] { work.wait(); }), peer_failed,
                  "rank 1 aborted the group: its disk is full");
    }
    group.reset();
    data = {1};
    group = rank.connect();
    group->all_reduce(buffer_of(data), Reduction::sum).order_before_compute();
    rank.synchronize();
    CHECK(data[0] == 3);
  });
}

/// Goes nowhere from the moment it is cut, as for a process that was killed.
class CutRendezvous final : public Rendezvous {
 public:
  explicit CutRendezvous(std::shared_ptr<Rendezvous> real) : real_(std::move(real)) {}

  void set(const std::string& key, const std::string& value) override {
    if (!is_cut) real_->set(key, value);
  }
  std::string get(const std::string& key, Clock::time_point deadline,
                  const std::stop_token& stop) override {
    return real_->get(key, deadline, stop);
  }

  std::atomic<bool> is_cut = false;

 private:
  std::shared_ptr<Rendezvous> real_;
};

TEST_CASE_FIXTURE(Gpus, "a peer that dies without a word is named") {
  const auto lose_a_peer = [&](const std::function<void(Group&)>& survive) {
    run(2, [&](Rank& rank) {
      auto options = rank.options();
      const auto rendezvous = std::make_shared<CutRendezvous>(options.rendezvous);
      options.rendezvous = rendezvous;
      const auto group = rank.connect(options);
      rank.meet();
      if (!rank.is_last()) return survive(*group);
      rendezvous->is_cut = true;
      once_in_flight(machine, 1, [&] { group->abort("killed"); });
    });
  };
  SUBCASE("after a while") {
    timeouts.diagnosis = 50ms;
    lose_a_peer([](Group& group) {
      check_error(error_of([&] { group.barrier().wait(); }), peer_failed,
                  "network error; no word from rank 1");
    });
  }
  SUBCASE("unless an abort ends the wait for it") {
    lose_a_peer([&](Group& group) {
      const std::jthread aborter([&] {
        eventually([&] { return machine.counts().open_communicators == 0; });
        group.abort("a new generation");
      });
      check_error(error_of([&] { group.barrier().wait(); }), aborted, "a new generation");
    });
  }
}

TEST_CASE_FIXTURE(Gpus, "synchronize has its own deadline and stop") {
  timeouts.diagnosis = 50ms;
  std::stop_source stop;
  stop.request_stop();
  SUBCASE("with nothing to communicate") {
    run(1, [&](Rank& rank) {
      const auto group = rank.connect();
      Gate gate(compute_of(rank));
      check_error(error_of([&] { rank.device().synchronize(Clock::now(), {}); }), timed_out,
                  "GPU 0 did not finish");
      check_error(
          error_of([&] { rank.device().synchronize(Clock::now() + generous, stop.get_token()); }),
          aborted, "stopped");
      gate.open();
      group->barrier().wait();
    });
  }
  SUBCASE("behind a frozen peer") {
    for (const bool stops : {false, true}) {
      run(2, [&](Rank& rank) {
        const auto group = rank.connect();
        rank.meet();
        if (!rank.is_last()) {
          group->barrier().order_before_compute();
          const auto error = error_of([&] {
            if (stops) rank.device().synchronize(Clock::now() + generous, stop.get_token());
            rank.device().synchronize(Clock::now(), {});
          });
          check_error(error, stops ? aborted : timed_out, stops ? "stop" : "rank 1 never arrived");
          CHECK(machine.counts().kernels_in_flight == 0);
        }
        rank.meet();
      });
    }
  }
}

TEST_CASE_FIXTURE(Gpus, "closing a group aborts what nobody waited for") {
  run(2, [](Rank& rank) {
    auto group = rank.connect();
    rank.meet();
    if (!rank.is_last()) {
      auto work = group->barrier();
      group.reset();
      check_error(error_of([&] { work.wait(); }), aborted, "closed with operations in flight");
    }
    rank.meet();
  });
}

TEST_CASE_FIXTURE(Gpus, "a fault of the GPU is not blamed on a peer") {
  run(1, [&](Rank& rank) {
    const auto group = rank.connect();
    machine.set({.gpus_have_faulted = true});
    try {
      group->barrier().wait();
      FAIL_CHECK("the barrier ended well");
    } catch (const std::runtime_error& error) {
      CHECK(dynamic_cast<const PeerError*>(&error) == nullptr);
      CHECK(doctest::String(error.what()) == doctest::Contains("illegal memory access"));
    }
  });
}

TEST_CASE_FIXTURE(Gpus, "an abort that hangs") {
  std::atomic<bool> gave_up = false;
  std::atomic<bool> was_stuck = false;
  const auto abort_a_barrier = [&] {
    run(2, [&](Rank& rank) {
      auto group = rank.connect();
      rank.meet();
      if (!rank.is_last()) {
        group->barrier().order_before_compute();
        group->abort("enough");
        check_error(error_of([&] { rank.synchronize(); }), aborted, "enough");
        group.reset();
        was_stuck = machine.counts().open_communicators == 2;
        machine.set({});
      }
      rank.meet();
    });
    eventually([&] { return machine.counts().open_streams == 0; });
  };
  timeouts.last_resort = [&] {
    gave_up = true;
    machine.set({});
  };
  SUBCASE("after it has stopped the kernels is left behind") {
    machine.set({.releases_hang = true});
    timeouts.release = 10ms;
    abort_a_barrier();
    CHECK(was_stuck);
    CHECK_FALSE(gave_up);
  }
  SUBCASE("before it has stopped them leaves only the last resort") {
    machine.set({.aborts_hang = true});
    timeouts.abort = 10ms;
    abort_a_barrier();
    CHECK(gave_up);
  }
}

}  // namespace
}  // namespace troupe::gpu_test

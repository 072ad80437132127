#include "tests/comm/cpu_groups.hpp"
#include "tests/comm/suite.hpp"

namespace troupe::comm::testing {
namespace {

using namespace std::chrono_literals;
using suite::Mismatch;

void check_operations(Group& group) { suite::check_operations(group, suite::host_memory()); }

/// Ranks meet before their deadlines start, so this need only cover how threads are scheduled.
constexpr auto short_timeout = 1500ms;

TEST_CASE("every CPU group passes the suite at 1, 2, 3, 4 and 8 ranks") {
  for_each_cpu_group([](const CpuGroup& kind) {
    for (const int ranks : {1, 2, 3, 4, 8}) {
      with_groups(kind, kind.options(ranks), [&](Group& group) {
        if (ranks > kind.hosts) CHECK(std::string(group.transport()) == kind.transport);
        check_operations(group);
      });
    }
  });
}

TEST_CASE("the suite passes with background progress and checked calls") {
  for_each_cpu_group([](const CpuGroup& kind) {
    auto options = kind.options(3, Progress::background);
    options.check_calls = true;
    with_groups(kind, options, check_operations);
  });
}

TEST_CASE("mismatched collectives give an error that names both ranks and both calls") {
  for_each_cpu_group([](const CpuGroup& kind) {
    for (const auto mismatch :
         {Mismatch::kind, Mismatch::count, Mismatch::type, Mismatch::reduction, Mismatch::root}) {
      auto options = kind.options(3);
      options.check_calls = kind.request != CpuTransport::shm;
      with_groups(kind, options, [&](Group& group) {
        suite::check_mismatch(group, suite::host_memory(), mismatch);
      });
    }
  });
}

TEST_CASE("unchecked, TCP reports a mismatch at the deadline and sums nothing") {
  auto options = over_gloo.options(2);
  options.timeout = short_timeout;
  with_groups(over_gloo, options, [](Group& group) {
    suite::check_mismatch(group, suite::host_memory(), Mismatch::count);
  });
}

TEST_CASE("unchecked, the two-level group still compares the calls inside a host") {
  with_groups(two_level, two_level.options(3), [](Group& group) {
    suite::check_mismatch(group, suite::host_memory(), Mismatch::root);
  });
}

TEST_CASE("a receive of another size than its send is a mismatch on both ranks") {
  for_each_cpu_group([](const CpuGroup& kind) {
    auto options = kind.options(2);
    options.check_calls = kind.request != CpuTransport::shm;
    with_groups(kind, options, [](Group& group) {
      std::vector<float> values(5 - group.rank());
      const auto* both = "rank 0 called send(5 float32) but rank 1 called recv(4 float32)";
      expect_error(Error::Kind::mismatch, both, [&] {
        (group.rank() == 0 ? group.send(floats(values), 1) : group.recv(floats(values), 0)).wait();
        group.barrier().wait();
      });
    });
  });
}

TEST_CASE("a timeout names the rank that never arrived") {
  for_each_cpu_group([](const CpuGroup& kind) {
    auto options = kind.options(4);
    options.timeout = short_timeout;
    with_groups(kind, options,
                [](Group& group) { suite::check_timeout(group, suite::host_memory()); });
  });
}

TEST_CASE("an abort from another thread ends a wait") {
  for_each_cpu_group([](const CpuGroup& kind) {
    for (const int ranks : {2, 4}) {
      with_groups(kind, kind.options(ranks),
                  [](Group& group) { suite::check_abort(group, suite::host_memory()); });
    }
  });
}

TEST_CASE("a stop aborts the group, and its peers learn why") {
  for_each_cpu_group([](const CpuGroup& kind) {
    std::stop_source source;
    const auto connect = [&](GroupOptions options) {
      if (options.rank == 1) options.stop = source.get_token();
      return kind(options);
    };
    with_groups(connect, kind.options(3), [&](Group& group) {
      auto never = group.recv({}, (group.rank() + 1) % 3);
      if (group.rank() == 0) source.request_stop();
      expect_error(group.rank() == 1 ? Error::Kind::aborted : Error::Kind::peer_failed,
                   "rank 1 aborted the group: a stop was requested", [&] { never.wait(); });
    });
  });
}

}  // namespace
}  // namespace troupe::comm::testing

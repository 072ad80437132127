// The shared-memory backend alone, with ranks as threads on one mapping, so that a sanitizer sees
// all their accesses at the same addresses. It is also built with each sanitizer.

#include "runtime/comm/shm/group.hpp"
#include "tests/comm/suite.hpp"
#include "tests/comm/threads.hpp"

namespace troupe::comm::testing {
namespace {

void on_one_mapping(const GroupOptions& options, const std::function<void(Group&)>& body) {
  std::shared_ptr<std::byte> mapping;
  std::barrier mapped(std::ssize(options.hosts));
  const auto connect = [&](const GroupOptions& own) {
    auto segment = shm::share_memory(own, Clock::now() + std::chrono::minutes(2)).segment;
    if (own.rank == 0) mapping = segment.memory;
    mapped.arrive_and_wait();
    segment.memory = mapping;
    return std::make_unique<shm::ShmGroup>(std::move(segment), own);
  };
  with_groups(connect, options, body);
}

TEST_CASE("ranks on one mapping pass the suite, whichever thread moves them on") {
  for (const auto progress : {Progress::caller, Progress::background}) {
    auto& memory = suite::host_memory();
    auto options = options_for(3, progress);
    on_one_mapping(options, [&](Group& group) {
      suite::check_operations(group, memory, {.large_count = 300'007});
    });
    on_one_mapping(options_for(3, progress),
                   [&](Group& group) { suite::check_abort(group, memory); });
    on_one_mapping(options_for(3, progress), [&](Group& group) {
      suite::check_mismatch(group, memory, suite::Mismatch::count);
    });
    options = options_for(3, progress);
    options.timeout = std::chrono::milliseconds(300);
    on_one_mapping(options, [&](Group& group) {
      if (group.rank() == 2) return;
      expect_error(Error::Kind::timed_out, "2 never arrived", [&] { group.barrier().wait(); });
    });
  }
}

TEST_CASE("a buffer can be freed as soon as an abort returns") {
  on_one_mapping(options_for(2, Progress::background), [](Group& group) {
    std::vector<float> values(1 << 20);
    std::vector<Work> works(50);
    for (auto& work : works) work = group.all_reduce(floats(values), Reduction::sum);
    if (group.rank() == 0) {
      auto never = group.recv({}, 1);
      works[0].wait();
      group.abort("in mid flight");
      values = std::vector<float>();
      expect_error(Error::Kind::aborted, "in mid flight", [&] { never.wait(); });
    } else {
      expect_error(Error::Kind::peer_failed, "in mid flight", [&] { group.recv({}, 0).wait(); });
    }
  });
}

}  // namespace
}  // namespace troupe::comm::testing

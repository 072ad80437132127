#include <algorithm>
#include <thread>

#include "apps/bench/commands.hpp"
#include "apps/bench/report.hpp"
#include "apps/bench/timing.hpp"
#include "runtime/comm/error.hpp"

namespace troupe::bench {
namespace {

using comm::Clock;

constexpr int trials = 9;
constexpr std::size_t buffer_bytes = 64 << 20;
/// Long enough for rank 0 to fall asleep, or to get deep into a transfer.
constexpr std::chrono::milliseconds head_start{30};

enum class Peers { absent, busy };

Clock::time_point reduce_until_it_fails(comm::Group& group, comm::Buffer buffer) {
  try {
    for (;;) group.all_reduce(buffer, comm::Reduction::sum).wait();
  } catch (const comm::Error&) {
    return Clock::now();
  }
}

/// On rank 0, the microseconds from calling `abort` until it and the waiting thread have returned.
double time_one_abort(Member& member, Peers peers, comm::Buffer buffer) {
  const auto group = member.connect();
  member.group().barrier().wait();
  Clock::time_point called;
  Clock::time_point returned;
  Clock::time_point released;
  if (member.rank() == 0) {
    const std::jthread aborter([&] {
      std::this_thread::sleep_for(head_start);
      called = Clock::now();
      group->abort("timing an abort");
      returned = Clock::now();
    });
    released = reduce_until_it_fails(*group, buffer);
  } else if (peers == Peers::busy) {
    reduce_until_it_fails(*group, buffer);
  }
  member.group().barrier().wait();
  return std::chrono::duration<double, std::micro>(std::max(returned, released) - called).count();
}

}  // namespace

void time_aborts(Member& member, const Settings& settings) {
  const auto memory = member.allocate(buffer_bytes);
  const comm::Buffer buffer = {memory.get(), buffer_bytes / sizeof(float), comm::DataType::float32};
  Report report(member, settings);
  for (const auto peers : {Peers::absent, Peers::busy}) {
    std::vector<double> times(trials);
    for (double& time : times) time = time_one_abort(member, peers, buffer);
    report.add({{"op", "abort"},
                {"peers", peers == Peers::absent ? "absent" : "busy"},
                {"median_us", median(times)},
                {"max_us", *std::max_element(times.begin(), times.end())}});
  }
}

}  // namespace troupe::bench

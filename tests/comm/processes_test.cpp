// Ranks as real processes, which die, freeze and run short of memory. A child fails by throwing.

#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <sys/resource.h>

#include "apps/bench/launch/local_ranks.hpp"
#include "tests/comm/cpu_groups.hpp"

namespace troupe::comm::testing {
namespace {

using namespace std::chrono_literals;
using bench::LocalRanks;

LocalRanks launch(const GroupOptions& options, const std::function<void(GroupOptions)>& body) {
  return {static_cast<int>(options.hosts.size()), [&](int rank, const auto& rendezvous) {
            auto own = options;
            own.rank = rank;
            own.rendezvous = rendezvous;
            body(own);
          }};
}

void expect_success(LocalRanks&& ranks) {
  const auto failure = ranks.first_failure();
  CHECK_MESSAGE(!failure, failure->cause);
}

void await(LocalRanks& ranks, const std::string& key) {
  ranks.rendezvous().get(key, Clock::now() + 2min, {});
}

void check_sum(Group& group) {
  std::vector<float> values(100'000, 1);
  group.all_reduce(floats(values), Reduction::sum).wait();
  ensure(all_are(values, group.size()), "the sum is right");
}

/// Signals rank 2 of 4 in the middle of large all-reduces. Each survivor must get `error`.
void strike(const CpuGroup& kind, const GroupOptions& options, int signal, Error::Kind error) {
  auto ranks = launch(options, [&](const GroupOptions& own) {
    const auto group = kind(own);
    std::vector<float> values(1 << 21);
    group->barrier().wait();
    own.rendezvous->set(concat("running/", own.rank), "");
    expect_error(error, error == Error::Kind::timed_out ? ": rank 2 " : "rank 2 ", [&] {
      for (;;) group->all_reduce(floats(values), Reduction::sum).wait();
    });
  });
  for (int rank = 0; rank < 4; ++rank) await(ranks, concat("running/", rank));
  ranks.signal(2, signal);
  for (int survivors = 0; survivors < 3;) {
    const auto ending = ranks.next_ending();
    if (ending->rank == 2) continue;
    CHECK_MESSAGE(ending->status == ExitStatus::done, ending->cause);
    ++survivors;
  }
}

TEST_CASE("a killed peer gives every survivor an error, without waiting for the deadline") {
  for_each_cpu_group([](const CpuGroup& kind) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      const auto progress = attempt % 2 == 0 ? Progress::caller : Progress::background;
      strike(kind, kind.options(4, progress), SIGKILL, Error::Kind::peer_failed);
    }
  });
}

TEST_CASE("a frozen peer gives every survivor a timeout that names it") {
  for_each_cpu_group([](const CpuGroup& kind) {
    auto options = kind.options(4);
    options.timeout = 2s;
    strike(kind, options, SIGSTOP, Error::Kind::timed_out);
  });
}

void forbid_segments() {
  const rlimit small = {64 << 10, 64 << 10};
  ensure(::setrlimit(RLIMIT_FSIZE, &small) == 0, "a limit can be lowered");
}

TEST_CASE("if one rank cannot make its segment, all use TCP and say so") {
  for (const int hosts : {1, 2}) {
    const CpuGroup kind = {"", CpuTransport::automatic, hosts};
    expect_success(launch(kind.options(4), [&](GroupOptions own) {
      const int victim = hosts - 1;
      if (own.rank == victim) forbid_segments();
      std::string notice;
      own.notice = [&](const std::string& text) { notice = text; };
      const auto group = kind(own);
      ensure(group->transport() == "gloo", "the group fell back");
      ensure(notice.find(concat("rank ", victim, " cannot reserve")) != std::string::npos, notice);
      check_sum(*group);
    }));
  }
}

TEST_CASE("if one rank cannot map the segment, asking for shared memory fails on all") {
  expect_success(launch(over_shm.options(3), [](const GroupOptions& own) {
    if (own.rank == 1) {
      rlim_t pages = 0;
      std::ifstream("/proc/self/statm") >> pages;
      const rlim_t bytes = pages * ::getpagesize() + (1 << 20);
      const rlimit tight = {bytes, bytes};
      ensure(::setrlimit(RLIMIT_AS, &tight) == 0, "a limit can be lowered");
    }
    expect_error(Error::Kind::peer_failed, "rank 1 cannot map", [&] { over_shm(own); });
  }));
}

TEST_CASE("a segment has no name, so nothing can be left of it") {
  expect_success(launch(over_shm.options(2), [](const GroupOptions& own) {
    const auto group = over_shm(own);
    std::ifstream maps("/proc/self/maps");
    int segments = 0;
    for (std::string line; std::getline(maps, line);) {
      if (line.find(" rw-s ") == std::string::npos) continue;
      ensure(line.ends_with("/memfd:troupe-group (deleted)"), line);
      ++segments;
    }
    ensure(segments == 1, "the segment is all that a peer can write");
    check_sum(*group);
  }));
}

/// The local addresses of this process's listening TCP sockets, as /proc prints them.
std::vector<std::string> listening_addresses() {
  std::string own_files;
  for (const auto& file : std::filesystem::directory_iterator("/proc/self/fd")) {
    own_files += std::filesystem::read_symlink(file).string();
  }
  std::vector<std::string> addresses;
  for (const char* path : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      std::istringstream words(line);
      std::array<std::string, 10> fields;
      for (auto& field : fields) words >> field;
      if (fields[3] == "0A" && own_files.find("socket:[" + fields[9] + "]") != std::string::npos) {
        addresses.push_back(fields[1].substr(0, fields[1].find(':')));
      }
    }
  }
  return addresses;
}

TEST_CASE("a group listens on its given address or nowhere") {
  for_each_cpu_group([](const CpuGroup& kind) {
    expect_success(launch(kind.options(3), [&](GroupOptions own) {
      own.address = "127.0.0.2";
      const auto group = kind(own);
      const auto found = join(listening_addresses());
      ensure(found == (kind.request == CpuTransport::shm ? "" : "0200007F"), found);
      check_sum(*group);
    }));
  });
}

/// Whether any thread of a process is running, or has been scheduled since the last look.
std::string activity_of(const std::string& process) {
  std::string activity;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/" + process + "/task")) {
    std::ifstream status(thread.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("State") || line.find("ctxt") != std::string::npos) activity += line;
    }
  }
  return activity;
}

TEST_CASE("every thread of an idle shared-memory group sleeps") {
  auto ranks = launch(over_shm.options(2, Progress::background), [](const GroupOptions& own) {
    const auto group = over_shm(own);
    check_sum(*group);
    own.rendezvous->set(concat("idle/", own.rank), concat(::getpid()));
    ::pause();
  });
  const auto deadline = Clock::now() + 1min;
  const auto process = ranks.rendezvous().get("idle/0", deadline, {});
  std::string latest;
  auto changed = Clock::now();
  while (Clock::now() < deadline && Clock::now() - changed < 100ms) {
    const auto now = activity_of(process);
    if (now != latest || now.find("running") != std::string::npos) changed = Clock::now();
    latest = now;
  }
  CHECK(Clock::now() < deadline);
}

}  // namespace
}  // namespace troupe::comm::testing

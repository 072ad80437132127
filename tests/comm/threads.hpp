#pragma once

// Ranks as threads of the test.

#include <algorithm>
#include <barrier>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/error.hpp"
#include "runtime/comm/joining.hpp"
#include "runtime/comm/memory_rendezvous.hpp"

namespace troupe::comm::testing {

/// For a new group on one host. Only a hang reaches the timeout.
inline GroupOptions options_for(int ranks, Progress progress = Progress::caller) {
  return {.id = random_id(),
          .hosts = std::vector<std::string>(ranks, "here"),
          .rendezvous = std::make_shared<MemoryRendezvous>(),
          .timeout = std::chrono::minutes(2),
          .progress = progress};
}

/// Runs `body` with each rank's options on a thread of its own. What it throws fails the test.
inline void on_threads(const GroupOptions& options, const std::function<void(GroupOptions)>& body) {
  std::vector<std::jthread> threads(options.hosts.size());
  for (int rank = 0; rank < std::ssize(threads); ++rank) {
    threads[rank] = std::jthread([&, rank] {
      auto own = options;
      own.rank = rank;
      CHECK_NOTHROW(body(own));
    });
  }
}

using Connect = std::function<std::unique_ptr<Group>(const GroupOptions&)>;

/// As `on_threads`, with a group that stays open until every rank's `body` has returned.
inline void with_groups(const Connect& connect, const GroupOptions& options,
                        const std::function<void(Group&)>& body) {
  std::barrier everyone(std::ssize(options.hosts));
  on_threads(options, [&](const GroupOptions& own) {
    std::unique_ptr<Group> group;
    CHECK_NOTHROW(group = connect(own));
    everyone.arrive_and_wait();
    if (group) CHECK_NOTHROW(body(*group));
    everyone.arrive_and_wait();
  });
}

/// Throws unless `action` throws an `Error` of this kind whose message has `phrase` in it.
inline void expect_error(Error::Kind kind, const std::string& phrase,
                         const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string message = error.what();
    if (error.kind() == kind && message.find(phrase) != std::string::npos) return;
    throw std::runtime_error("expected another error, with '" + phrase + "', but got: " + message);
  }
  throw std::runtime_error("expected an error with '" + phrase + "'");
}

inline Buffer floats(std::vector<float>& values) { return {values.data(), values.size()}; }

inline bool all_are(const std::vector<float>& values, int expected) {
  return std::count(values.begin(), values.end(), static_cast<float>(expected)) ==
         std::ssize(values);
}

}  // namespace troupe::comm::testing

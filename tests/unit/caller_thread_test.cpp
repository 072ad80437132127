#include "runtime/worker/caller_thread.hpp"

#include <string>
#include <thread>

#include <doctest/doctest.h>

namespace troupe::tests {

TEST_CASE("a device's tasks run on the caller's thread, and take turns with it") {
  worker::CallerThread thread;
  const std::thread::id caller = std::this_thread::get_id();
  std::string order;
  const std::jthread actor([&] {
    thread.post([&] {
      CHECK(std::this_thread::get_id() == caller);
      order += "begin ";
      thread.pause();
      order += "vote ";
    });
    thread.post([&] { thread.pause(); });
  });

  thread.serve();
  order += "compute ";
  thread.serve();
  CHECK(order == "begin compute vote ");
}

}  // namespace troupe::tests

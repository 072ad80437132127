// Messages between two processes of one host, which go through lockers while there are any.

#include "runtime/tables/wire.hpp"

#include <array>
#include <future>
#include <numeric>

#include <sys/resource.h>
#include <sys/socket.h>

#include "runtime/net/shortcut.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tables {
namespace {

using net::Lockers;

constexpr std::size_t floats_in_a_locker = Lockers::bytes_each / sizeof(float);

std::array<int, 2> socket_pair() {
  std::array<int, 2> sockets{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0);
  return sockets;
}

struct Neighbours {
  void take_shortcut() {
    auto offering = std::async(std::launch::async, [this] { return net::offer_shortcut(server); });
    CHECK(net::take_shortcut(worker));
    CHECK(offering.get());
  }

  void send(std::size_t count, float first) {
    Floats values(count);
    std::iota(values.begin(), values.end(), first);
    Wire(worker).send(Request(WriteRows{{.keys = {7}, .values = std::move(values)}}));
  }

  void expect(std::size_t count, float first) {
    const Request request = Wire(server).receive_request();
    Floats values(count);
    std::iota(values.begin(), values.end(), first);
    CHECK(std::get<WriteRows>(request).rows.keys == Keys{7});
    CHECK(std::ranges::equal(std::get<WriteRows>(request).rows.values, values));
  }

  std::array<int, 2> sockets = socket_pair();
  net::Channel worker{{os::Descriptor(sockets[0])}, net::Seconds(60)};
  net::Channel server{{os::Descriptor(sockets[1])}, net::Seconds(60)};
};

TEST_CASE_FIXTURE(Neighbours, "lockers hold more than a socket would, and are used again") {
  take_shortcut();
  worker.cancel_when([] { return true; });  // so that a wait would throw
  for (int round = 0; round < 2; ++round) {
    for (std::size_t one = 0; one < Lockers::count; ++one) send(floats_in_a_locker - 99 - one, 1);
    send(5, 2);  // which finds none
    for (std::size_t one = 0; one < Lockers::count; ++one) expect(floats_in_a_locker - 99 - one, 1);
    expect(5, 2);
  }
}

TEST_CASE_FIXTURE(Neighbours, "a message that no locker can hold keeps its place in the order") {
  SUBCASE("as it is too long") { take_shortcut(); }
  SUBCASE("as the system gives no memory for lockers") {
    rlimit before{};
    ::getrlimit(RLIMIT_FSIZE, &before);
    const rlimit low{Lockers::bytes_each, before.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &low);
    CHECK(Lockers::make_memory().number() < 0);
    take_shortcut();
    ::setrlimit(RLIMIT_FSIZE, &before);
  }
  const std::array<std::size_t, 4> counts = {3, floats_in_a_locker, 0, 1000};
  auto sending = std::async(std::launch::async, [&] {
    for (const std::size_t count : counts) send(count, 1);
  });
  for (const std::size_t count : counts) expect(count, 1);
  sending.get();
}

TEST_CASE_FIXTURE(Neighbours, "a label for a locker that does not exist is refused") {
  std::array<std::uint64_t, 2> label = {8, 0};
  SUBCASE("there are none") {}
  SUBCASE("there are fewer") {
    take_shortcut();
    label[1] = Lockers::count;
  }
  SUBCASE("they are smaller") {
    take_shortcut();
    label[0] = Lockers::bytes_each + 1;
  }
  worker.write(std::as_bytes(std::span(label)));
  tests::check_contains(tests::message_from<PeerError>([&] { Wire(server).receive_request(); }),
                        "a locker that does not exist");
}

}  // namespace
}  // namespace troupe::tables

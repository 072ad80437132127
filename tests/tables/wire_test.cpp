// Messages between two processes of one host, which go through shared slots while there are any.

#include "runtime/tables/wire.hpp"

#include <array>
#include <future>
#include <numeric>

#include <sys/resource.h>
#include <sys/socket.h>

#include "runtime/net/local_socket.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tables {
namespace {

using net::SharedSlots;

constexpr std::size_t floats_in_a_slot = SharedSlots::bytes_each / sizeof(float);

std::array<int, 2> socket_pair() {
  std::array<int, 2> sockets{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()) == 0);
  return sockets;
}

struct Neighbours {
  void take_local_socket() {
    auto offering =
        std::async(std::launch::async, [this] { return net::offer_local_socket(server); });
    CHECK(net::take_local_socket(worker));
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

TEST_CASE_FIXTURE(Neighbours, "shared slots hold more than a socket would, and are used again") {
  take_local_socket();
  worker.cancel_when([] { return true; });  // so that a wait would throw
  for (int round = 0; round < 2; ++round) {
    for (std::size_t one = 0; one < SharedSlots::count; ++one) send(floats_in_a_slot - 99 - one, 1);
    send(5, 2);  // which finds none
    for (std::size_t one = 0; one < SharedSlots::count; ++one)
      expect(floats_in_a_slot - 99 - one, 1);
    expect(5, 2);
  }
}

TEST_CASE_FIXTURE(Neighbours, "a message that no slot can hold keeps its place in the order") {
  SUBCASE("as it is too long") { take_local_socket(); }
  SUBCASE("as the system gives no memory for shared slots") {
    rlimit before{};
    ::getrlimit(RLIMIT_FSIZE, &before);
    const rlimit low{SharedSlots::bytes_each, before.rlim_max};
    ::setrlimit(RLIMIT_FSIZE, &low);
    CHECK(SharedSlots::make_memory().number() < 0);
    take_local_socket();
    ::setrlimit(RLIMIT_FSIZE, &before);
  }
  const std::array<std::size_t, 4> counts = {3, floats_in_a_slot, 0, 1000};
  auto sending = std::async(std::launch::async, [&] {
    for (const std::size_t count : counts) send(count, 1);
  });
  for (const std::size_t count : counts) expect(count, 1);
  sending.get();
}

TEST_CASE_FIXTURE(Neighbours, "a label for a slot that does not exist is refused") {
  std::array<std::uint64_t, 2> label = {8, 0};
  SUBCASE("there are none") {}
  SUBCASE("there are fewer") {
    take_local_socket();
    label[1] = SharedSlots::count;
  }
  SUBCASE("they are smaller") {
    take_local_socket();
    label[0] = SharedSlots::bytes_each + 1;
  }
  worker.write(std::as_bytes(std::span(label)));
  tests::check_contains(tests::message_from<PeerError>([&] { Wire(server).receive_request(); }),
                        "a slot that does not exist");
}

}  // namespace
}  // namespace troupe::tables

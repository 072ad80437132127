#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>
#include <doctest/doctest.h>

#include "actors/interfaces.hpp"

namespace troupe::tests {
namespace {

template <class T>
constexpr bool is_vector = false;
template <class T>
constexpr bool is_vector<std::vector<T>> = true;

/// Calls `visit` on every number, enum and string in `value`, after `prepare` on every vector.
template <class T, class Prepare, class Visit>
void walk(T& value, Prepare prepare, Visit& visit) {
  if constexpr (PlainStruct<T>) {
    std::apply([&](auto&... field) { (walk(field, prepare, visit), ...); }, fields_of(value));
  } else if constexpr (is_vector<T>) {
    prepare(value);
    for (auto& item : value) walk(item, prepare, visit);
  } else if constexpr (std::is_same_v<T, Headcounts>) {
    std::vector<std::pair<std::string, std::int64_t>> entries(value.begin(), value.end());
    prepare(entries);
    for (auto& [role, count] : entries) {
      visit(role);
      visit(count);
    }
    value = {entries.begin(), entries.end()};
  } else {
    visit(value);
  }
}

template <class Message>
Message with_no_defaults() {
  int counter = 1;
  auto change = [&]<class T>(T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      value = std::string("a\0b", 3) + std::to_string(++counter);
    } else {
      value = static_cast<T>(++counter);
    }
  };
  Message message;
  walk(
      message, [](auto& vector) { vector.resize(2); }, change);
  return message;
}

template <class Message>
std::vector<std::string> values_in(Message& message) {
  std::vector<std::string> values;
  auto note = [&]<class T>(T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      values.push_back(value);
    } else {
      values.push_back(std::to_string(static_cast<double>(value)));
    }
  };
  walk(
      message, [](auto& /*vector*/) {}, note);
  return values;
}

template <class Message>
Message through_the_wire(const Message& original) {
  Message sent = original;  // CAF's serializer wants one that it could change
  std::vector<char> bytes;
  REQUIRE(caf::binary_serializer(nullptr, bytes)(sent) == caf::none);
  Message received;
  REQUIRE(caf::binary_deserializer(nullptr, bytes)(received) == caf::none);
  return received;
}

template <caf::type_id_t Id>
int round_trip() {
  using Message = typename caf::type_by_id<Id>::type;
  if constexpr (PlainStruct<Message>) {
    INFO(caf::type_name_by_id<Id>::value);
    Message sent = with_no_defaults<Message>();
    Message received = through_the_wire(sent);
    CHECK(values_in(received) == values_in(sent));
  }
  return PlainStruct<Message> ? 1 : 0;
}

TEST_CASE("every message survives the wire with all its fields") {
  using Block = caf::id_block::troupe;
  const int messages = []<int... Offset>(std::integer_sequence<int, Offset...>) {
    return (round_trip<Block::begin + Offset>() + ...);
  }
  (std::make_integer_sequence<int, Block::end - Block::begin>());
  CHECK(messages > 30);

  auto report = with_no_defaults<one_step_done>();
  constexpr std::size_t in_a_total = 3 + 2 * 3;  // with its two bins
  CHECK(values_in(report).size() == 2 + 2 * (9 + 2 * in_a_total));
}

TEST_CASE("so do NaN and infinity") {
  const StepReport report = through_the_wire(StepReport{.loss = NAN, .gradient_norm = INFINITY});
  CHECK(std::isnan(report.loss));
  CHECK(report.gradient_norm == INFINITY);

  const Reading reading = through_the_wire(Reading{.values = {std::nan(""), -HUGE_VAL, 5e-324}});
  REQUIRE(reading.values.size() == 3);
  CHECK(std::isnan(reading.values[0]));
  CHECK(reading.values[1] == -INFINITY);
  CHECK(reading.values[2] == 5e-324);
}

}  // namespace
}  // namespace troupe::tests

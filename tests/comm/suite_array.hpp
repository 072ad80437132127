#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "runtime/comm/elements.hpp"
#include "tests/comm/suite.hpp"

namespace troupe::comm::suite {

using Bytes = std::vector<std::byte>;

/// The bytes of `value_at(0)` to `value_at(count - 1)` as elements of `type`.
template <class ValueAt>
Bytes encode(DataType type, std::size_t count, const ValueAt& value_at) {
  Bytes bytes(count * size_of(type));
  visit_element(type, [&]<class Element>(Element) {
    auto* elements = reinterpret_cast<Element*>(bytes.data());
    for (std::size_t index = 0; index < count; ++index) {
      elements[index] = static_cast<Element>(static_cast<float>(value_at(index)));
    }
  });
  return bytes;
}

/// Elements in a group's memory, with a guard behind them that catches an overrun.
class Array {
 public:
  Array(Memory& memory, DataType type, const Bytes& contents);

  Buffer buffer() const { return {data_.get(), bytes_ / size_of(type_), type_}; }
  /// Block `index` of `blocks` equal ones.
  Buffer block(int index, int blocks) const;
  Bytes read() const;
  /// Throws, naming `what` and the first wrong element, unless the array holds `expected`.
  void expect(const Bytes& expected, const std::string& what) const;

 private:
  Memory* memory_;
  DataType type_;
  std::size_t bytes_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace troupe::comm::suite

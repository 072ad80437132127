#include "tests/comm/suite_array.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "messages/text.hpp"

namespace troupe::comm::suite {
namespace {

const Bytes guard(64, std::byte{0xa5});

class HostMemory final : public Memory {
 public:
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  }
  void upload(void* to, const void* from_host, std::size_t bytes) override {
    std::memcpy(to, from_host, bytes);
  }
  void download(void* to_host, const void* from, std::size_t bytes) override {
    std::memcpy(to_host, from, bytes);
  }
};

bool same(const Bytes& one, const Bytes& other) {
  return one.size() == other.size() &&
         (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

double decode(DataType type, const Bytes& bytes, std::size_t index) {
  return visit_element(type, [&]<class Element>(Element) {
    return static_cast<double>(reinterpret_cast<const Element*>(bytes.data())[index]);
  });
}

}  // namespace

Memory& host_memory() {
  static HostMemory memory;
  return memory;
}

Array::Array(Memory& memory, DataType type, const Bytes& contents)
    : memory_(&memory),
      type_(type),
      bytes_(contents.size()),
      data_(memory.allocate(bytes_ + guard.size())) {
  if (bytes_ > 0) memory.upload(data_.get(), contents.data(), bytes_);
  memory.upload(data_.get() + bytes_, guard.data(), guard.size());
}

Buffer Array::block(int index, int blocks) const {
  return {data_.get() + bytes_ / blocks * index, buffer().count / blocks, type_};
}

Bytes Array::read() const {
  Bytes contents(bytes_);
  if (bytes_ > 0) memory_->download(contents.data(), data_.get(), bytes_);
  return contents;
}

void Array::expect(const Bytes& expected, const std::string& what) const {
  Bytes behind(guard.size());
  memory_->download(behind.data(), data_.get() + bytes_, behind.size());
  if (!same(behind, guard)) throw std::runtime_error(what + ": wrote past the end of a buffer");

  const auto actual = read();
  if (same(actual, expected)) return;
  if (actual.size() != expected.size()) throw std::logic_error(what + ": the case is wrong");
  const auto wrong = std::mismatch(actual.begin(), actual.end(), expected.begin()).first;
  const auto index = static_cast<std::size_t>(wrong - actual.begin()) / size_of(type_);
  throw std::runtime_error(concat(what, ": element ", index, " is ", decode(type_, actual, index),
                                  ", not ", decode(type_, expected, index)));
}

}  // namespace troupe::comm::suite

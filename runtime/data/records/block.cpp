#include "runtime/data/records/block.hpp"

#include <algorithm>
#include <cstring>

#include <zlib.h>

namespace troupe::data::records {
namespace {

// A record is its label, its weight, and then lists: the id, each dense slot and each sparse one.
// A list opens with its count as one byte, or as this byte and four more.
constexpr std::uint8_t long_count = 255;

template <class Value>
void put(std::byte*& next, Value value) {
  std::memcpy(next, &value, sizeof value);
  next += sizeof value;
}

template <class Value>
Value take(const std::byte*& next) {
  Value value;
  std::memcpy(&value, next, sizeof value);
  next += sizeof value;
  return value;
}

template <class List>
std::size_t bytes_of(const List& list) {
  return (list.size() < long_count ? 1 : 5) + list.size() * sizeof(typename List::value_type);
}

template <class List>
void put_list(std::byte*& next, const List& list) {
  put<std::uint8_t>(next, std::min<std::size_t>(list.size(), long_count));
  if (list.size() >= long_count) put<std::uint32_t>(next, list.size());
  for (const auto value : list) put(next, value);
}

std::size_t take_count(const std::byte*& next) {
  const auto count = take<std::uint8_t>(next);
  return count < long_count ? count : take<std::uint32_t>(next);
}

/// Pads it with zeros.
template <class Value>
void take_list(const std::byte*& next, std::size_t width, Value*& out) {
  const std::size_t count = take_count(next);
  for (std::size_t place = 0; place < width; ++place) {
    *out++ = place < count ? take<Value>(next) : 0;
  }
}

}  // namespace

void Block::append(const Record& record) {
  std::size_t size = 2 * sizeof(float) + bytes_of(record.id);
  for (const auto& values : record.dense) size += bytes_of(values);
  for (const auto& keys : record.keys) size += bytes_of(keys);
  starts_.push_back(packed_.size());
  packed_.resize(packed_.size() + size);

  std::byte* next = &packed_[starts_.back()];
  put(next, record.label);
  put(next, record.weight);
  put_list(next, record.id);
  for (const auto& values : record.dense) put_list(next, values);
  for (const auto& keys : record.keys) put_list(next, keys);
}

void Block::clear() {
  packed_.clear();
  starts_.clear();
}

std::uint32_t Block::checksum() const {
  return ::crc32_z(0, reinterpret_cast<const Bytef*>(packed_.data()), packed_.size());
}

void Block::unpack(const std::byte* record, const Shape& shape, Samples& samples) {
  for (float** scalar : {&samples.target, &samples.weight}) {
    const auto value = take<float>(record);
    if (*scalar) *(*scalar)++ = value;
  }
  take_list(record, samples.id ? shape.id_bytes : 0, samples.id);
  const double* fill = shape.fills.data();
  for (const std::size_t width : shape.dense_widths) {
    const std::size_t count = take_count(record);
    const bool is_missing = count != width;
    if (is_missing) record += count * sizeof(float);
    for (std::size_t place = 0; place < width; ++place, ++fill) {
      *samples.input++ = is_missing ? static_cast<float>(*fill) : take<float>(record);
    }
  }
  for (const std::size_t width : shape.key_widths) take_list(record, width, samples.keys);
}

}  // namespace troupe::data::records

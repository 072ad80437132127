#pragma once

#include <cstddef>
#include <cstdint>

namespace troupe::comm {

enum class DataType : std::uint8_t {
  float32,
  float64,
  float16,
  bfloat16,
  int32,
  int64,
  uint8,
  boolean,
};

enum class Reduction : std::uint8_t { sum, average, product, min, max };

/// Contiguous elements that an operation only reads, in the memory of the group's device.
struct ConstBuffer {
  const void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;
};

/// Contiguous elements that an operation may write, in the memory of the group's device.
struct Buffer {
  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;

  operator ConstBuffer() const { return {data, count, type}; }
};

}  // namespace troupe::comm

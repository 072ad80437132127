#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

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

/// On integers, `sum` and `product` wrap and `average` rounds towards zero. On booleans, `sum` and
/// `max` are "or", `product` and `min` are "and", and there is no `average`.
enum class Reduction : std::uint8_t { sum, average, product, min, max };

inline constexpr std::array data_types = {
    DataType::float32, DataType::float64, DataType::float16, DataType::bfloat16,
    DataType::int32,   DataType::int64,   DataType::uint8,   DataType::boolean,
};
inline constexpr std::array reductions = {Reduction::sum, Reduction::average, Reduction::product,
                                          Reduction::min, Reduction::max};

/// The bytes in one element.
constexpr std::size_t size_of(DataType type) {
  constexpr std::array<std::size_t, data_types.size()> sizes = {4, 8, 2, 2, 4, 8, 1, 1};
  return sizes[static_cast<std::size_t>(type)];
}

inline std::string_view name_of(DataType type) {
  constexpr std::array<std::string_view, data_types.size()> names = {
      "float32", "float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool"};
  return names.at(static_cast<std::size_t>(type));
}

inline std::string_view name_of(Reduction reduction) {
  constexpr std::array<std::string_view, reductions.size()> names = {"sum", "average", "product",
                                                                     "min", "max"};
  return names.at(static_cast<std::size_t>(reduction));
}

/// Contiguous elements that an operation only reads, in the memory of the group's device.
struct ConstBuffer {
  const void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;

  std::size_t bytes() const { return count * size_of(type); }
};

/// Contiguous elements that an operation may write, in the memory of the group's device.
struct Buffer {
  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::float32;

  std::size_t bytes() const { return count * size_of(type); }
  operator ConstBuffer() const { return {data, count, type}; }
};

}  // namespace troupe::comm
